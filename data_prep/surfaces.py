"""The surfaces of voxel grids, and points drawn from triangles."""

from typing import NamedTuple

import numpy as np

# Just off ½, where two cells that meet along an edge would leave the surface's course undecided.
_CELL_WALL = 0.499


class Surface(NamedTuple):
    """(N, 3) vertices and (F, 3) faces, anticlockwise seen from outside."""

    vertices: np.ndarray
    faces: np.ndarray

    def sample(self, count: int, seed: int) -> np.ndarray:
        return sample_triangles(self.vertices[self.faces], count, np.random.default_rng(seed))


def grid_surface(grid: np.ndarray, level: float = _CELL_WALL) -> Surface:
    """The closed surface of a bool grid that is not empty. Cell i spans i to i + 1.

    At `level` 0 it passes through the centres of the empty neighbours instead of the cells' walls.
    """
    from skimage.measure import marching_cubes

    padded = np.pad(grid, 1).astype(np.float32)
    vertices, faces, _, _ = marching_cubes(padded, level, gradient_direction="ascent")
    return Surface(vertices - 0.5, faces)


def grid_placement(grid: np.ndarray) -> tuple[np.ndarray, float]:
    """The grid's lowest corner and a cell's side, which put the full cells in the frame."""
    full = np.argwhere(grid)
    low, high = full.min(axis=0), full.max(axis=0) + 1
    cell = 1 / float(np.linalg.norm(high - low))
    return -cell * (low + high) / 2, cell


def framed_surface(grid: np.ndarray) -> Surface:
    """The closed mesh of a grid that is not empty, centred with diagonal 1."""
    (corner, cell), (vertices, faces) = grid_placement(grid), grid_surface(grid)
    return Surface(corner + cell * vertices, faces)


def area_normals(triangles: np.ndarray) -> np.ndarray:
    """(F, 3, 3) corners to (F, 3) normals, each as long as twice its triangle's area."""
    first, second, third = triangles.transpose(1, 0, 2)
    return np.cross(second - first, third - first)


def sample_triangles(triangles: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 3) independent points on (F, 3, 3) triangles, uniform by area."""
    areas = np.linalg.norm(area_normals(triangles), axis=1).astype(np.float64)
    faces = rng.choice(len(areas), size=count, p=areas / areas.sum())
    weights = rng.dirichlet(np.ones(3), size=count)
    return np.einsum("nc,ncd->nd", weights, triangles[faces]).astype(np.float32)
