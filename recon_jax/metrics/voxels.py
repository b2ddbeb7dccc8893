"""IoU and F-Score@1% between voxel grids, as WGA-SWIN's paper scores them."""

import dataclasses

import numpy as np
from scipy.spatial import KDTree

from data_prep.surfaces import grid_surface
from recon_jax.metrics.points import f_score


@dataclasses.dataclass(frozen=True)
class VoxelProtocol:
    """Everything that a score depends on besides the grids and the model's threshold."""

    iou: str = "cells full in both 32^3 grids over cells full in either"
    surface_f_score: str = "F-score between the grids' marching-cubes surfaces at level 0"
    surface_f_score_threshold: float = 0.01
    surface_scale: str = "33 cells span 1"
    surface_points: int = 8192


VOXEL_PROTOCOL = VoxelProtocol()


def iou(a: np.ndarray, b: np.ndarray) -> float:
    """Of two bool grids; 0 if either is empty."""
    return int(np.count_nonzero(a & b)) / max(int(np.count_nonzero(a | b)), 1)


class VoxelScorer:
    """Scores predictions of one true (R, R, R) grid, whose surface it samples once."""

    def __init__(self, truth: np.ndarray) -> None:
        self._truth = truth
        self._surface = _sampled(truth, seed=0) if truth.any() else None

    def __call__(self, predicted: np.ndarray) -> dict[str, float]:
        """`iou` and `surface_f_score`, which are both 0 for an empty grid."""
        score = 0.0
        if self._surface is not None and predicted.any():
            # Another seed, as in the published scores, where equal grids score about 0.8.
            surface = _sampled(predicted, seed=1)
            gaps = _gaps(surface, self._surface), _gaps(self._surface, surface)
            score = f_score(*gaps, VOXEL_PROTOCOL.surface_f_score_threshold)
        return {"iou": iou(predicted, self._truth), "surface_f_score": score}


def _sampled(grid: np.ndarray, seed: int) -> KDTree:
    points = grid_surface(grid, level=0).sample(VOXEL_PROTOCOL.surface_points, seed)
    return KDTree(points / (len(grid) + 1), balanced_tree=False, compact_nodes=False)


def _gaps(queries: KDTree, points: KDTree) -> np.ndarray:
    """Each query's distance to its nearest point, or infinity beyond the threshold."""
    threshold = VOXEL_PROTOCOL.surface_f_score_threshold
    return points.query(queries.data, distance_upper_bound=threshold)[0]
