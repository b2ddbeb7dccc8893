"""Convolutions over (B, H, W, C) maps, with biases, padded as TensorFlow's "same"."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.nn.initializers import Initializer

from recon_jax.nn.products import Padding, convolution, patches, times

_FEW_CHANNELS, _SMALL_SIDE = 8, 16
_HE = nn.initializers.he_uniform()


class Conv2D(nn.Module):
    """To (B, ⌈H/stride⌉, ⌈W/stride⌉, features)."""

    features: int
    size: int
    stride: int = 1
    kernel_init: Initializer = _HE
    bias_init: Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape)
        bias = self.param("bias", self.bias_init, (self.features,))
        return convolve(x, kernel, self.stride) + bias.astype(x.dtype)


class Upsample2D(nn.Module):
    """A transposed convolution with kernel 5 and stride 2, to (B, 2H, 2W, features).

    It is a 3×3 convolution to each 2×2 cell of the output, and so multiplies no inserted zeros.
    """

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, height, width, channels = x.shape
        kernel = self.param("kernel", _HE, (5, 5, channels, self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        # Place p of a cell meets the input's place a through tap 2a + 1 − p.
        taps = jnp.pad(kernel, ((0, 1), (0, 1), (0, 0), (0, 0))).reshape(3, 2, 3, 2, channels, -1)
        by_cell = taps[:, ::-1, :, ::-1].transpose(0, 2, 4, 1, 3, 5).reshape(3, 3, channels, -1)
        cells = convolve(x, by_cell, 1).reshape(batch, height, width, 2, 2, -1)
        return cells.swapaxes(2, 3).reshape(batch, 2 * height, 2 * width, -1) + bias.astype(x.dtype)


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """With a (K, K, C, features) kernel."""
    natively = functools.partial(convolve_natively, stride=stride)
    if stride == 1 and x.shape[-1] > _FEW_CHANNELS and x.shape[1] >= _SMALL_SIDE:
        return natively(x, kernel)
    by_slices = functools.partial(convolve_by_slices, stride=stride)
    return lax.platform_dependent(x, kernel, cpu=by_slices, default=natively)


def convolve_natively(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    return convolution(x, kernel, stride, _same(x, len(kernel), stride))


def convolve_by_slices(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """One matrix product over shifted copies. On small maps a CPU runs it far faster."""
    met = patches(x, len(kernel), stride, _same(x, len(kernel), stride))
    return times(met, kernel.reshape(-1, kernel.shape[-1]))


def _same(x: jax.Array, size: int, stride: int) -> Padding:
    return lax.padtype_to_pads(x.shape[1:3], (size, size), (stride, stride), "SAME")
