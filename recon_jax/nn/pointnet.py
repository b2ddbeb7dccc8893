"""PointNet++ (Qi et al., 2017)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from recon_jax import ops
from recon_jax.nn.layers import BatchNorm
from recon_jax.nn.products import times
from recon_jax.nn.rematerialising import call

_EPSILON = 1e-3
_XAVIER = nn.initializers.xavier_uniform()


class PointNet2(nn.Module):
    """(B, N, 3) points to (B, 16 · width): levels of balls, then one level over all.

    Attributes:
        radii: For each level, the radius of each of its scales.
        width: Of the first layer. Each level is twice as wide as the last.
        dtype: Of the features. Positions are float32.
        rematerialise: The gradient computes each level again, to save memory.
    """

    centres: tuple[int, int]
    radii: tuple[tuple[float, ...], ...]
    neighbours: int
    width: int
    dtype: DTypeLike = jnp.float32
    rematerialise: bool = False

    @nn.compact
    def __call__(self, points: jax.Array, train: bool) -> jax.Array:
        features, w = None, self.width
        for level, (centres, radii) in enumerate(zip(self.centres, self.radii, strict=True)):
            widths = (w << level, w << level, 2 * w << level)
            layer = SetAbstraction(
                centres, radii, self.neighbours, widths, self.dtype, name=f"level{level}"
            )
            points, features = call(layer, points, features, again=self.rematerialise, train=train)
        pool = _PooledMLP((4 * w, 8 * w, 16 * w), name="all")
        return pool(points[:, None].astype(self.dtype), features, None, train)[:, 0]


class SetAbstraction(nn.Module):
    """Samples the farthest points as centres, and pools an MLP over each one's ball."""

    centres: int
    radii: tuple[float, ...]
    neighbours: int
    widths: tuple[int, ...]
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, points: jax.Array, features: jax.Array | None, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        """(B, N, 3) and any (B, N, C), to (B, centres, 3) and (B, centres, radii · widths[−1])."""
        centres = _rows(points, ops.farthest_point_sample(points, self.centres))
        scales = []
        for scale, radius in enumerate(self.radii):
            balls = ops.ball_query(centres, points, radius, self.neighbours)
            offsets = _rows(points, balls) - centres[:, :, None]
            pool = _PooledMLP(self.widths, name=f"scale{scale}")
            scales.append(pool(offsets.astype(self.dtype), features, balls, train))
        return centres, jnp.concatenate(scales, axis=-1)


class _PooledMLP(nn.Module):
    """Linear, batch norm and ReLU for each width, then the maximum over each group.

    The linear layers have no bias, which batch norm would cancel.
    """

    widths: tuple[int, ...]

    @nn.compact
    def __call__(
        self, offsets: jax.Array, features: jax.Array | None, members: jax.Array | None, train: bool
    ) -> jax.Array:
        """(B, G, K, 3), any (B, N, C) and (B, G, K) indices of its rows, to (B, G, widths[−1])."""
        inputs = 3 + (0 if features is None else features.shape[-1])
        first = self.param("kernel0", _XAVIER, (inputs, self.widths[0]))
        x = times(offsets, first[:3])
        if features is not None:
            # A point is in many balls, so it is multiplied before it is gathered.
            products = times(features, first[3:]).astype(jnp.float32)
            x += (products[:, None] if members is None else _rows(products, members)).astype(
                x.dtype
            )
        for layer, width in enumerate(self.widths[1:], start=1):
            x = nn.relu(BatchNorm(train, _EPSILON, name=f"norm{layer - 1}")(x))
            x = times(x, self.param(f"kernel{layer}", _XAVIER, (x.shape[-1], width)))
        last = BatchNorm(train, _EPSILON, name=f"norm{len(self.widths) - 1}")
        return nn.relu(last(x, max_axis=2))


def _rows(values: jax.Array, indices: jax.Array) -> jax.Array:
    """(B, N, C) at (B, ...) indices, to (B, ..., C)."""
    return jax.vmap(lambda each, own: each.at[own].get(mode="promise_in_bounds"))(values, indices)
