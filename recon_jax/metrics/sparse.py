"""Squared Chamfer and the IoU of voxelised points, as RealPoint3D's paper scores clouds."""

import dataclasses
from typing import Literal

import numpy as np
from scipy import ndimage

from recon_jax.metrics.points import nearest
from recon_jax.metrics.voxels import iou

Cells = Literal["marked", "dilated", "filled"]

_SIDE = 32


@dataclasses.dataclass(frozen=True)
class SparseProtocol:
    """Everything that a score depends on besides the clouds and the kind of `Cells`."""

    squared_chamfer: str = "mean squared distance each way, added, in units of 1e-3"
    point_iou: str = "IoU of the cells of a 32^3 grid that hold a point"
    point_iou_ceiling: str = "that IoU between two samplings of the truth"
    sparse_scale: str = "the truth's longest side 1"
    sparse_points: int = 1024


SPARSE_PROTOCOL = SparseProtocol()


def sparse_scores(
    predicted: np.ndarray, truth: np.ndarray, cells: Cells = "marked"
) -> dict[str, float]:
    """`squared_chamfer`, `point_iou` and `point_iou_ceiling` of (N, 3) against (M >= 2048, 3).

    Both are scaled by the truth's size, so a prediction of the wrong size pays for it.
    """
    count, longest = SPARSE_PROTOCOL.sparse_points, np.ptp(truth, axis=0).max()
    first, second = truth[:count] / longest, truth[count : 2 * count] / longest
    # A network's points come in an order, so its first ones may not cover the shape.
    predicted = np.random.default_rng(0).permutation(predicted)[:count] / longest
    squares = (
        np.square(nearest(predicted, first)).mean() + np.square(nearest(first, predicted)).mean()
    )
    grid = voxelised(first, cells)
    return {
        "squared_chamfer": float(1000 * squares),
        "point_iou": iou(voxelised(predicted, cells), grid),
        "point_iou_ceiling": iou(voxelised(second, cells), grid),
    }


def voxelised(points: np.ndarray, cells: Cells) -> np.ndarray:
    """The (32, 32, 32) cells of the unit cube that hold a point, or are nearest to one outside it.

    "dilated" adds their 26 neighbours, and "filled" then adds what those enclose.
    """
    grid = np.zeros((_SIDE,) * 3, bool)
    grid[tuple(((points.T + 0.5) * _SIDE).clip(0, _SIDE - 1).astype(int))] = True
    if cells != "marked":
        grid = ndimage.maximum_filter(grid, 3)
    return ndimage.binary_fill_holes(grid) if cells == "filled" else grid
