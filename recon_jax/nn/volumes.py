"""Convolutions over (B, X, Y, Z, C) grids, without bias."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from recon_jax.nn.products import times
from recon_jax.nn.windows import unfold

_FEW_CHANNELS = 64


class Conv3D(nn.Module):
    """Kernel 3, padded to keep the grid."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (3, 3, 3, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape).astype(x.dtype)
        return lax.platform_dependent(x, kernel, cpu=convolve_by_slices, default=convolve_natively)


def convolve_natively(x: jax.Array, kernel: jax.Array) -> jax.Array:
    layout = ("NXYZC", "XYZIO", "NXYZC")
    return lax.conv_general_dilated(x, kernel, (1, 1, 1), "SAME", dimension_numbers=layout)


def convolve_by_slices(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """One matrix product over shifted copies, which a CPU runs faster than XLA's convolution."""
    channels, features = kernel.shape[-2:]
    if channels > _FEW_CHANNELS:
        return times(_neighbourhoods(x, 3), kernel.reshape(-1, features))
    # Copying dominates, so X is shifted after the product: 9 copies in and 3 out, instead of 27.
    by_x = kernel.reshape(3, -1, features).swapaxes(0, 1).reshape(-1, 3 * features)
    parts = jnp.split(times(_neighbourhoods(x, 3, axes=(3, 2)), by_x), 3, axis=-1)
    return parts[0][:, :-2] + parts[1][:, 1:-1] + parts[2][:, 2:]


class Upsample3D(nn.Module):
    """A transposed convolution with kernel 4, stride 2 and padding 1, which doubles the grid.

    Every 2³ cell of the output, counted from −1, depends on one 2³ cell of the input. So the layer
    is one matrix product, and multiplies no inserted zeros. Along each axis, `taps` holds tap
    p + 2(1 − a) of the kernel between the input's place a and the output's place p.
    """

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        taps = self.param("taps", nn.initializers.he_normal(), (8 * x.shape[-1], 8 * self.features))
        return unfold(times(_neighbourhoods(x, 2), taps))[:, 1:-1, 1:-1, 1:-1]


def _neighbourhoods(x: jax.Array, size: int, axes: tuple[int, ...] = (3, 2, 1)) -> jax.Array:
    """Pads the grid by 1, and puts each run of `size` cells along `axes` side by side."""
    x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (1, 1), (0, 0)])
    for axis in axes:
        runs = x.shape[axis] - size + 1
        x = jnp.concatenate([lax.slice_in_dim(x, i, i + runs, axis=axis) for i in range(size)], -1)
    return x
