"""A closed mesh around a point cloud, which need have no normals and may be diffuse."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from data_prep.surfaces import Surface

_CELLS = 64  # along the longest side
_BALL = 4.5  # in gaps between neighbours: above the widest hole among 2,048 random points
_SKIN = 1.3  # in cells: the least that survives smoothing


def cloud_surface(points: np.ndarray) -> Surface:
    """The surface that a ball traces as it rolls over (N, 3) points, in their bounding box."""
    low, high = points.min(axis=0), points.max(axis=0)
    cell = max(float((high - low).max()), 1e-6) / _CELLS
    tree = KDTree((points - low) / cell)
    radius = np.clip(_BALL * np.median(tree.query(tree.data, 2)[0][:, 1]), 2.5, _CELLS / 8)
    margin = int(radius) + 3
    sides = np.ceil(tree.maxes).astype(int) + 2 * margin + 1
    cells = np.indices(sides).reshape(3, -1).T - margin
    reached = tree.query(cells, distance_upper_bound=radius)[0] < radius
    depth = ndimage.distance_transform_edt(ndimage.binary_fill_holes(reached.reshape(sides)))
    field = ndimage.gaussian_filter(depth, 0.7) - (radius - _SKIN)
    # A vertex on a cell's corner would be shared by sheets that only touch there.
    field = np.where(np.abs(field) < 0.01, 0.01, field)
    vertices, faces, _, _ = marching_cubes(field, 0, gradient_direction="ascent")
    unit = (vertices - vertices.min(axis=0)) / np.ptp(vertices, axis=0)
    return Surface((low + high) / 2 + (unit - 0.5) * np.maximum(high - low, cell), faces)
