"""Cuts grids of any number of axes into cubic windows, and says what attends to what in them."""

import numpy as np
from jax import Array

MASKED = -1e9  # as a logit: exactly no weight, yet finite, so a wholly masked row is no NaN


def to_windows(x: Array | np.ndarray, size: int) -> Array:
    """(B, *grid, C) to (B, windows, sizeⁿ, C), both in row-major order."""
    batch, *grid, channels = x.shape
    axes = len(grid)
    split = x.reshape(batch, *(n for side in grid for n in (side // size, size)), channels)
    gathered = split.transpose(0, *range(1, 2 * axes, 2), *range(2, 2 * axes + 1, 2), -1)
    return gathered.reshape(batch, -1, size**axes, channels)  # type: ignore[return-value]


def from_windows(x: Array, grid: tuple[int, ...], size: int) -> Array:
    """The inverse of `to_windows`."""
    batch, channels, axes = len(x), x.shape[-1], len(grid)
    split = x.reshape(batch, *(side // size for side in grid), *[size] * axes, channels)
    interleaved = (axis for outer in range(1, axes + 1) for axis in (outer, outer + axes))
    return split.transpose(0, *interleaved, -1).reshape(batch, *grid, channels)


def fold(x: Array) -> Array:
    """Moves each 2ⁿ cell into the channels: (B, *grid, C) to (B, *grid / 2, 2ⁿ C)."""
    return to_windows(x, 2).reshape(len(x), *(side // 2 for side in x.shape[1:-1]), -1)


def unfold(x: Array) -> Array:
    """The inverse of `fold`."""
    grid, cell = tuple(2 * side for side in x.shape[1:-1]), 2 ** (x.ndim - 2)
    return from_windows(x.reshape(len(x), -1, cell, x.shape[-1] // cell), grid, 2)


def shift_mask(side: int, axes: int, size: int, shift: int) -> np.ndarray:
    """(windows, sizeⁿ, sizeⁿ) logits for a grid padded to whole windows, then rolled by −shift.

    They part the tokens that the roll has wrapped round from the rest, and the padding from both.
    """
    places = np.roll(np.arange(side + -side % size), -shift)
    kinds = np.where(places >= side, 2, places < shift)
    grid = np.stack(np.meshgrid(*[kinds] * axes, indexing="ij"), axis=-1)
    labels = np.asarray(to_windows(grid[None], size))[0]
    together = (labels[:, :, None] == labels[:, None]).all(axis=-1)
    return np.where(together, 0, MASKED).astype(np.float32)
