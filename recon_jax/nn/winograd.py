"""3×3 convolution by Winograd's F(4, 3), which needs a quarter of the multiplications.

The matrices are those of Lavin and Gray (2016), for the points 0, ±1, ±2 and infinity.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_TILE, _SPAN = 4, 6
_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def transformed_kernel(kernel: np.ndarray) -> np.ndarray:
    """(3, 3, C, F) to (36, C, F), column by column. It pays if the kernel does not change."""
    both_axes = np.einsum("ay,bx->bayx", _KERNEL, _KERNEL).reshape(_SPAN**2, 9)
    taps = both_axes.astype(np.float32) @ np.reshape(kernel, (9, -1))
    return taps.reshape(-1, *kernel.shape[2:])


def convolve_transformed(x: jax.Array, transformed: jax.Array) -> jax.Array:
    """(B, H, W, C) to (B, H, W, F), padded by 1."""
    batch, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (1, 1 + -height % _TILE), (1, 1 + -width % _TILE), (0, 0)))
    for axis in (1, 3):  # each pass puts a new axis in front
        starts = x.shape[axis] - _SPAN + 1
        tiles = [lax.slice_in_dim(x, i, i + starts, _TILE, axis) for i in range(_SPAN)]
        x = jnp.stack(_mixed(_INPUT, tiles))
    y = (x.reshape(_SPAN**2, -1, channels) @ transformed).reshape(*x.shape[:-1], -1)
    for axis in (4, 2):
        y = jnp.stack(_mixed(_OUTPUT, list(y)), axis)
    return y.reshape(batch, -1, y.shape[3] * _TILE, y.shape[-1])[:, :height, :width]


def _mixed(matrix: list[list[int]], parts: Sequence[jax.Array]) -> list[jax.Array]:
    """The matrix times the parts, written out so that its zeros cost nothing."""
    terms = [[c * part for c, part in zip(row, parts, strict=True) if c] for row in matrix]
    return [sum(row[1:], start=row[0]) for row in terms]
