"""Checks that a record's shape and pictures agree, by projecting the one onto the others."""

import numpy as np
from scipy import ndimage

from data_prep.cameras import project
from data_prep.images import open_picture
from data_prep.meshes import bounds
from data_prep.schema import Record

_SLACK = 0.025  # of a picture's side: most of a voxel


def cell_centres(voxels: np.ndarray) -> np.ndarray:
    """(N, 3) in the common frame, which fixes the grid's scale by its full cells."""
    cells = np.argwhere(voxels) + 0.5 - len(voxels) / 2
    low, high = bounds(cells)
    return cells / np.linalg.norm(high - low + 1)


def share_inside(points: np.ndarray, record: Record) -> float:
    """The share of (N, 3) points that land on or beside the object, over the record's views."""
    assert record.cameras is not None
    shares = []
    for view, projection in zip(record.views, record.cameras, strict=True):
        alpha = np.asarray(open_picture(view).getchannel("A"))
        near = ndimage.distance_transform_edt(alpha == 0) <= max(1.5, _SLACK * len(alpha))
        pixels = project(projection, points) * alpha.shape[::-1]
        right, down = pixels.clip(0, np.subtract(alpha.shape[::-1], 1)).astype(int).T
        shares.append(near[down, right].mean())
    return float(np.mean(shares))
