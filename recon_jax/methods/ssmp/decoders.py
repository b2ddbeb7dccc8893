"""From the last stage's features to those that give each point's displacement (Eq. 9 to 11)."""

import flax.linen as nn
import jax

from recon_jax import ops
from recon_jax.nn.layers import Linear, gelu, layer_norm, uniform


class Decoder(nn.Module):
    """The base of the decoders, which map (B, n, C) to (B, n, width)."""

    width: int
    heads: int
    feed_forward_width: int


class AttentionDecoder(Decoder):
    """One block of self-attention over all the points."""

    @nn.compact
    def __call__(self, h: jax.Array) -> jax.Array:
        zeros = nn.initializers.zeros
        xavier = uniform((6 / (4 * self.width)) ** 0.5)  # of the three projections as one matrix
        u = layer_norm(Linear(self.width, name="input")(h), "input_norm")
        # Softmax cancels a bias on the keys, so they have none.
        by_head = [
            Linear(self.width, role != "key", xavier, zeros, name=role)(u).reshape(
                *u.shape[:2], self.heads, -1
            )
            for role in ("query", "key", "value")
        ]
        attended = ops.attention(*by_head).reshape(u.shape)
        v = layer_norm(u + Linear(self.width, bias_init=zeros, name="output")(attended), "norm")
        hidden = gelu(Linear(self.feed_forward_width, name="expand")(v))
        return v + Linear(self.width, name="contract")(hidden)


class MLPDecoder(Decoder):
    """The paper's ablation, in which each point is decoded alone."""

    @nn.compact
    def __call__(self, h: jax.Array) -> jax.Array:
        return nn.leaky_relu(Linear(self.width, name="input")(h))
