"""Chamfer distance and F-score between point clouds."""

import dataclasses

import numpy as np
from scipy.spatial import KDTree

_WORTH_THREADS = 10_000  # queries


@dataclasses.dataclass(frozen=True)
class PointProtocol:
    """Everything that a score depends on besides the shapes."""

    chamfer: str = "mean Euclidean distance each way, added, x100"
    f_score: str = "harmonic mean of the shares of points within the threshold each way"
    f_score_threshold: float = 0.02
    scale: str = "bounding box diagonal 1"
    points: int = 2048


PROTOCOL = PointProtocol()


def chamfer(a: np.ndarray, b: np.ndarray) -> float:
    """The mean distance from (N, 3) to (M, 3), plus the reverse."""
    return float(nearest(a, b).mean() + nearest(b, a).mean())


def point_scores(predicted: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """`chamfer` and `f_score` of (N, 3) against the first `PROTOCOL.points` of (M, 3)."""
    truth = truth[: PROTOCOL.points]
    there, back = nearest(predicted, truth), nearest(truth, predicted)
    return {
        "chamfer": float(100 * (there.mean() + back.mean())),
        "f_score": f_score(there, back, PROTOCOL.f_score_threshold),
    }


def f_score(there: np.ndarray, back: np.ndarray, threshold: float) -> float:
    """From each point's distance to the other cloud, each way."""
    precision, recall = (np.mean(gaps < threshold) for gaps in (there, back))
    return float(2 * precision * recall / (precision + recall)) if precision else 0.0


def nearest(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each of (Q, 3) queries' distance to its nearest of (N, 3) points."""
    tree = KDTree(points, balanced_tree=False)
    return tree.query(queries, workers=-1 if len(queries) >= _WORTH_THREADS else 1)[0]
