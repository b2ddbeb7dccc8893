"""Solid voxel grids from open or closed meshes."""

import numpy as np
from scipy import ndimage

from data_prep.schema import VOXEL_RESOLUTION

_PAIRS_PER_CHUNK = 500_000
_FACES_PER_CHUNK = 50_000
_TOLERANCE = 1e-6  # in cells: a face that lies on a cell wall touches both cells


def voxelise(triangles: np.ndarray, resolution: int = VOXEL_RESOLUTION) -> np.ndarray:
    """Marks the cells that the surface touches or encloses.

    Args:
        triangles: (F, 3, 3) corners, with the bounding box centred on the origin.
        resolution: Cells along the shape's longest side.

    Returns:
        (R, R, R) bool, indexed [x, y, z].
    """
    corners = (triangles / (2 * np.abs(triangles).max()) + 0.5) * resolution
    first = np.floor(corners.min(axis=1) - _TOLERANCE).astype(int).clip(0, resolution - 1)
    last = np.floor(corners.max(axis=1) + _TOLERANCE).astype(int).clip(0, resolution - 1)
    spans = last - first + 1
    cost = np.maximum(spans.prod(axis=1), _PAIRS_PER_CHUNK // _FACES_PER_CHUNK)
    breaks = np.flatnonzero(np.diff(cost.cumsum() // _PAIRS_PER_CHUNK)) + 1
    grid = np.zeros((resolution,) * 3, bool)
    for chunk in np.split(np.arange(len(corners)), breaks):
        grid[tuple(_touched_cells(corners[chunk], first[chunk], spans[chunk]).T)] = True
    return ndimage.binary_fill_holes(grid)


def _touched_cells(corners: np.ndarray, first: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The separating-axis test between each triangle and the cells of its bounding box."""
    counts = spans.prod(axis=1)
    face = np.repeat(np.arange(len(corners)), counts)
    rank = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    rank, z = np.divmod(rank, spans[face, 2])
    x, y = np.divmod(rank, spans[face, 1])
    cells = first[face] + np.stack([x, y, z], axis=1)

    edges = (np.roll(corners, 1, axis=1) - corners).transpose(1, 0, 2)
    axes = [np.cross(edges[0], edges[1])]
    axes += [np.cross(edge, unit) for edge in edges for unit in np.eye(3)]
    for axis in axes:
        extent = np.einsum("fcd,fd->fc", corners - 0.5, axis)
        reach = (0.5 + _TOLERANCE) * np.abs(axis).sum(axis=1)
        low, high = extent.min(axis=1) - reach, extent.max(axis=1) + reach
        position = np.einsum("pd,pd->p", cells, axis[face])
        overlaps = (position >= low[face]) & (position <= high[face])
        face, cells = face[overlaps], cells[overlaps]
    return cells
