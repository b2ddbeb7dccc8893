"""From an image's features to (B, N, 3) points: RealPoint3D's way, and PSGN's."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from data_prep.errors import UserError
from recon_jax.methods.realpoint3d.image_branches import ImageFeatures
from recon_jax.methods.realpoint3d.settings import ModelSettings
from recon_jax.nn.layers import Linear, uniform
from recon_jax.nn.planes import Conv2D, Upsample2D

Dense = functools.partial(
    Linear, kernel_init=nn.initializers.lecun_normal(), bias_init=nn.initializers.zeros
)
# The points start spread through the frame. Chamfer never parts those that start in one place.
_SPREAD: dict[str, Any] = {
    "kernel_init": nn.initializers.variance_scaling(1e-3, "fan_in", "truncated_normal"),
    "bias_init": uniform(0.3),
}


class Generator(nn.Module):
    """The fusion, then convolutions that the image's map joins, then absolute coordinates."""

    model: ModelSettings

    @nn.compact
    def __call__(self, image: ImageFeatures, shape: jax.Array | None) -> jax.Array:
        """`shape` is the point branch's (B, fusion_width) share of the first fusion layer."""
        m, (skip,) = self.model, image.maps
        batch, side = skip.shape[:2]
        x = Dense(m.fusion_width, name="fusion0")(image.code)
        x = nn.relu(x if shape is None else x + shape)
        x = nn.relu(Dense(side * side * m.fused_channels, name="fusion1")(x))
        x = nn.relu(Conv2D(m.channels, 3, name="widen")(x.reshape(batch, side, side, -1)))
        # With a stride of 1, the transposed convolution is an ordinary one with its kernel flipped.
        x = Conv2D(m.channels, 5, name="transposed")(x)
        x = nn.relu(x + skip if m.skip == "add" else jnp.concatenate([x, skip], axis=-1))
        for number, width in enumerate(m.generator_widths):
            x = nn.relu(Conv2D(width, 5, 2, name=f"conv{number}")(x))
        x = Dense(3 * m.points, name="points", **_SPREAD)(x.reshape(batch, -1).astype(jnp.float32))
        return x.reshape(batch, -1, 3)


class PSGN(nn.Module):
    """Fan et al. (2017): a dense head gives a quarter of the points, and a map the rest."""

    model: ModelSettings

    @nn.compact
    def __call__(self, image: ImageFeatures, shape: jax.Array | None) -> jax.Array:
        w, points, (x, *skips) = self.model.psgn_width, self.model.points, image.maps
        for level, skip in enumerate(skips):
            width = 8 * w >> level
            x = Upsample2D(width, name=f"up{level}")(x)
            x = nn.relu(x + Conv2D(width, 3, name=f"skip{level}")(skip))
            for number in range(level + 1):
                x = nn.relu(Conv2D(width, 3, name=f"conv{level}_{number}")(x))
        cells = x.shape[1] * x.shape[2]
        if cells >= points:
            raise UserError(
                f"PSGN's last map has {cells:,} cells, which is too many for {points:,} points; "
                "lower config.pictures.size"
            )
        each = max(1, points * 3 // 4 // cells)
        mapped = Conv2D(3 * each, 3, name="mapped", **_SPREAD)(x.astype(jnp.float32))

        y = nn.relu(Dense(64 * w, name="dense0")(image.code))
        y = nn.relu(Dense(32 * w, name="dense1")(y))
        y = Dense(3 * (points - each * cells), name="points", **_SPREAD)(y.astype(jnp.float32))
        return jnp.concatenate([part.reshape(len(x), -1, 3) for part in (y, mapped)], axis=1)
