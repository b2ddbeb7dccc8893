"""Matrix products and 2D convolutions, with weight gradients in the form that a CPU runs fastest.

XLA's fast product takes no transposed left side, which every weight gradient has. So the narrower
side is transposed in memory first. Accelerators get the usual gradients.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Padding = Sequence[tuple[int, int]]

_WIDE, _MANY_ROWS = 256, 128  # below either, the transposition costs more than it saves
_LARGE_CONVOLUTION = 10**8  # multiplications
_CELLS_AT_ONCE = 784  # their patches stay in cache


def times(x: jax.Array, matrix: jax.Array | np.ndarray) -> jax.Array:
    """`x @ matrix` on one leading axis; with more, the gradient misses the fast matrix product."""
    rows, matrix = x.reshape(-1, x.shape[-1]), matrix.astype(x.dtype)
    is_large = max(matrix.shape) >= _WIDE and len(rows) >= _MANY_ROWS
    product = _product(rows, matrix) if is_large else rows @ matrix
    return product.reshape(*x.shape[:-1], matrix.shape[1])


def convolution(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> jax.Array:
    """(B, H, W, C) with a (K, K, C, F) kernel."""
    is_large = kernel.size * x[..., 0].size // stride**2 >= _LARGE_CONVOLUTION
    convolve = _convolution if is_large else _native_convolution
    return convolve(x, kernel.astype(x.dtype), stride, tuple(padding))


def patches(x: jax.Array, size: int, stride: int, padding: Padding) -> jax.Array:
    """(B, H, W, C) to (B, H′, W′, size² C): what a kernel meets at each of its places."""
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    for axis in (2, 1):
        runs = x.shape[axis] - size + 1
        shifted = [lax.slice_in_dim(x, i, i + runs, stride, axis) for i in range(size)]
        x = jnp.concatenate(shifted, axis=-1)
    return x


@jax.custom_vjp
def _product(rows: jax.Array, matrix: jax.Array) -> jax.Array:
    return rows @ matrix


def _product_backward(saved: tuple[jax.Array, ...], change: jax.Array) -> tuple[jax.Array, ...]:
    rows, matrix = saved
    return change @ matrix.T, _summed_over_rows(rows, change)


@jax.jit
def _summed_over_rows(a: jax.Array, b: jax.Array) -> jax.Array:
    """aᵀ b."""

    def on_cpu(a: jax.Array, b: jax.Array) -> jax.Array:
        if a.shape[1] <= b.shape[1]:
            return _transposed(a) @ b
        return lax.optimization_barrier(_transposed(b) @ a).T

    return lax.platform_dependent(a, b, cpu=on_cpu, default=lambda a, b: a.T @ b)


def _transposed(x: jax.Array) -> jax.Array:
    return lax.optimization_barrier(x.T)  # or XLA would fold it back into the product


def _native_convolution(x: jax.Array, kernel: jax.Array, stride: int, pads: Padding) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), pads, dimension_numbers=layout)


def _convolution_backward(
    stride: int, padding: Padding, saved: tuple[jax.Array, ...], change: jax.Array
) -> tuple[jax.Array, ...]:
    x, kernel = saved
    native = functools.partial(_native_convolution, stride=stride, pads=padding)

    def natively(x: jax.Array, change: jax.Array) -> jax.Array:
        return jax.linear_transpose(lambda kernel: native(x, kernel), kernel)(change)[0]

    def by_patches(x: jax.Array, change: jax.Array) -> jax.Array:
        most = max(1, _CELLS_AT_ONCE // change[0, ..., 0].size)
        group = max(n for n in range(1, most + 1) if len(x) % n == 0)

        def add(total: jax.Array, part: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
            met, moved = patches(part[0], len(kernel), stride, padding), part[1]
            met, moved = (each.reshape(-1, each.shape[-1]) for each in (met, moved))
            return total + _transposed(moved) @ met, None

        parts = tuple(each.reshape(-1, group, *each.shape[1:]) for each in (x, change))
        total, _ = lax.scan(add, jnp.zeros((kernel.shape[-1], kernel[..., 0].size)), parts)
        return total.T.reshape(kernel.shape).astype(kernel.dtype)

    (d_x,) = jax.linear_transpose(lambda x: native(x, kernel), x)(change)
    return d_x, lax.platform_dependent(x, change, cpu=by_patches, default=natively)


_product.defvjp(lambda *sides: (_product(*sides), sides), _product_backward)
_convolution = jax.custom_vjp(_native_convolution, nondiff_argnums=(2, 3))
_convolution.defvjp(lambda *given: (_convolution(*given), given[:2]), _convolution_backward)
