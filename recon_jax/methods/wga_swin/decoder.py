"""The progressive decoder: from merged tokens, through 4³, 8³ and 16³, to 32³ logits."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from recon_jax.methods.wga_swin.settings import DecoderSettings
from recon_jax.nn.layers import BatchNorm, Linear, layer_norm
from recon_jax.nn.swin import SwinBlock, feed_forward, multi_head
from recon_jax.nn.volumes import Conv3D, Upsample3D
from recon_jax.nn.windows import fold, unfold

_SIDE = 4  # of the first grid and of every window


class Decoder(nn.Module):
    """(B, T, C) tokens, in any order, to (B, 32, 32, 32) float32 logits."""

    settings: DecoderSettings

    @nn.compact
    def __call__(self, tokens: jax.Array, train: bool) -> jax.Array:
        s = self.settings
        x = _Queries(s.widths[0], s.heads[0], name="queries")(tokens)
        x = x.reshape(len(x), _SIDE, _SIDE, _SIDE, -1)
        for stage in range(4):
            if stage:
                x = Upsample3D(s.widths[stage], name=f"up{stage}")(x)
                x = nn.relu(BatchNorm(train, name=f"up{stage}.norm")(x))
            refine = _Refiner(s.depths[stage], s.heads[stage], s.expansion, name=f"stage{stage}")
            if stage < 2:  # the paper's LR block
                x = nn.relu(BatchNorm(train, name=f"stage{stage}.norm")(refine(x)))
            else:  # its HR block
                x += unfold(refine(fold(x)))
        return Linear(1, name="logits")(x.astype(jnp.float32))[..., 0]


class _Queries(nn.Module):
    """One learned token for each cell of the first grid reads the merged tokens."""

    width: int
    heads: int

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        # Until they meet the tokens, the queries are the same for every object.
        cells = self.param("cells", nn.initializers.normal(1), (1, _SIDE**3, self.width))
        x = cells.astype(tokens.dtype)
        normed = layer_norm(x, "self.norm")
        x += self._attend("self", normed, normed)
        x += self._attend("cross", layer_norm(x, "cross.norm"), tokens)
        return layer_norm(feed_forward(x), "norm")

    def _attend(self, name: str, x: jax.Array, source: jax.Array) -> jax.Array:
        queries = Linear(self.width, name=f"{name}.query")(x).repeat(len(source), axis=0)
        keys, values = (Linear(self.width, name=f"{name}.{r}")(source) for r in ("key", "value"))
        attended = multi_head(self.heads, queries, keys, values)
        return Linear(self.width, name=f"{name}.attended")(attended)


class _Refiner(nn.Module):
    """3D Swin blocks, then a 3³ convolution. Both keep the grid and its width."""

    depth: int
    heads: int
    expansion: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for index in range(self.depth):
            x = SwinBlock(self.heads, self.expansion, _SIDE, index % 2 == 1, name=f"block{index}")(
                x
            )
        return Conv3D(x.shape[-1], name="conv")(x)
