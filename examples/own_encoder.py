"""An image encoder of your own, for any method.

    PYTHONPATH=examples recon-jax train --config=configs/ssmp.py --workdir=runs/own \
        --config.encoder.name=own_encoder:PatchEncoder
"""

import flax.linen as nn
import jax


class PatchEncoder(nn.Module):
    """(B, S, S, 3) standardised pictures to (B, (S/8)², 64) tokens, row by row."""

    @nn.compact
    def __call__(self, pictures: jax.Array, train: bool) -> jax.Array:
        x = nn.gelu(nn.Conv(32, (4, 4), strides=4)(pictures))
        x = nn.gelu(nn.LayerNorm()(nn.Conv(64, (3, 3), strides=2)(x)))
        return x.reshape(len(x), -1, 64)
