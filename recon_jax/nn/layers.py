"""Basic layers, in the forms that XLA runs fastest on a CPU at no cost to accelerators.

Weights and statistics are float32. A layer computes in the type of its input.
"""

import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.nn.initializers import Initializer

from recon_jax.nn.products import convolution, times

# PyTorch's default, which the papers and the published weights assume.
NORM_EPSILON = 1e-5
LayerNorm = functools.partial(nn.LayerNorm, epsilon=NORM_EPSILON)


def gelu(x: jax.Array) -> jax.Array:
    """The exact GELU. JAX's own goes through erfc, which takes half as long again."""
    wide = x.astype(jnp.float32)
    return (wide * (0.5 + 0.5 * lax.erf(wide * 2**-0.5))).astype(x.dtype)


def layer_norm(x: jax.Array, name: str) -> jax.Array:
    """A `LayerNorm` of that name in the calling module."""
    return LayerNorm(dtype=x.dtype, name=name)(x)


def uniform(bound: float) -> Initializer:
    """Draws from −bound to bound."""
    return functools.partial(jax.random.uniform, minval=-bound, maxval=bound)


class Linear(nn.Module):
    """(..., C) to (..., features). Weights and biases start uniform in ±1/√fan-in."""

    features: int
    use_bias: bool = True
    kernel_init: Initializer | None = None
    bias_init: Initializer | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        default = uniform(x.shape[-1] ** -0.5)
        x = times(
            x, self.param("kernel", self.kernel_init or default, (x.shape[-1], self.features))
        )
        if self.use_bias:
            x += self.param("bias", self.bias_init or default, (self.features,)).astype(x.dtype)
        return x


class Conv(nn.Module):
    """(B, H, W, C) to (B, ⌈H/stride⌉, ⌈W/stride⌉, features), padded evenly, without bias."""

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        he_normal = nn.initializers.variance_scaling(2, "fan_out", "normal")
        kernel = self.param("kernel", he_normal, (self.size, self.size, x.shape[-1], self.features))
        return evenly_padded(x, kernel, self.stride)


def evenly_padded(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """`Conv` with that (K, K, C, features) kernel."""
    if len(kernel) == 1:
        return times(_every(stride, x), kernel[0, 0])
    return convolution(x, kernel, stride, [(len(kernel) // 2, len(kernel) // 2)] * 2)


class BatchNorm(nn.Module):
    """PyTorch's, over (..., C). Being one multiply-add, it needs half of Flax's memory."""

    train: bool
    epsilon: float = NORM_EPSILON

    @nn.compact
    def __call__(self, x: jax.Array, max_axis: int | None = None) -> jax.Array:
        """With `max_axis`, gives the result's maximum along it without forming the rest.

        The scale then counts without its sign, which the layer before can supply.
        """
        channels = x.shape[-1:]
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        running_variance = self.variable("batch_stats", "var", jnp.ones, channels)
        mean, variance = running_mean.value, running_variance.value
        if self.train:
            rows = x.reshape(-1, *channels).astype(jnp.float32)
            mean = rows.mean(axis=0)
            variance = jnp.maximum(jnp.square(rows).mean(axis=0) - jnp.square(mean), 0)
            unbiased = variance * (len(rows) / max(len(rows) - 1, 1))
            running_mean.value += 0.1 * (mean - running_mean.value)
            running_variance.value += 0.1 * (unbiased - running_variance.value)
        scale = self.param("scale", nn.initializers.ones, channels)
        if max_axis is not None:
            x, scale = x.max(axis=max_axis), jnp.abs(scale)
        gain = scale * lax.rsqrt(variance + self.epsilon)
        offset = self.param("bias", nn.initializers.zeros, channels) - mean * gain
        return (x * gain + offset).astype(x.dtype)


def max_pool(x: jax.Array) -> jax.Array:
    """3×3 maxima with stride 2: (B, H, W, C) to (B, ⌈H/2⌉, ⌈W/2⌉, C)."""
    return lax.platform_dependent(x, cpu=max_pool_by_slices, default=max_pool_by_window)


def max_pool_by_window(x: jax.Array) -> jax.Array:
    return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


def max_pool_by_slices(x: jax.Array) -> jax.Array:
    """Its gradient is three times as fast on a CPU as that of a windowed reduction."""
    _, height, width, _ = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    windows = [
        _every(2, padded[:, top : top + height, left : left + width])
        for top, left in itertools.product(range(3), repeat=2)
    ]
    return functools.reduce(lambda best, other: jnp.where(other > best, other, best), windows)


def _every(stride: int, x: jax.Array) -> jax.Array:
    return lax.slice(x, (0, 0, 0, 0), x.shape, (1, stride, stride, 1))


def instance_norm(x: jax.Array) -> jax.Array:
    """Standardises each channel of (..., N, C) over the N points."""
    centred = x - x.mean(axis=-2, keepdims=True, dtype=jnp.float32)
    gain = lax.rsqrt(jnp.square(centred).mean(axis=-2, keepdims=True) + NORM_EPSILON)
    return (centred * gain).astype(x.dtype)


def dropout(key: jax.Array, x: jax.Array, rate: float) -> jax.Array:
    """Zeroes a share `rate` of the entries and scales the rest to keep the mean."""
    return jnp.where(jax.random.bernoulli(key, rate, x.shape), 0, x / (1 - rate)) if rate else x
