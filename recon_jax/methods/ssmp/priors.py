"""The fused shape prior: decoded cluster centres (Eq. 1), weighted by Chamfer distance (Eq. 3)."""

from collections.abc import Callable

import numpy as np
from scipy.cluster.vq import kmeans
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from recon_jax.metrics import chamfer

_EPSILON = 1e-6


def category_priors(
    latents: np.ndarray,
    categories: np.ndarray,
    decode: Callable[[np.ndarray], np.ndarray],
    prototypes: int,
    seed: int,
) -> np.ndarray:
    """Fuses a prior for each category.

    Args:
        latents: (S, D) codes of the labelled shapes.
        categories: (S,) numbers, which cover 0 to C − 1.
        decode: (K, D) to (K, sheets, n, 3).
        prototypes: K. Categories with fewer shapes share a prior fused from all the shapes.
        seed: For k-means.

    Returns:
        (C, sheets, n, 3).
    """

    def prior(members: np.ndarray) -> np.ndarray:
        centres, _ = kmeans(members, min(prototypes, len(members)), rng=np.random.default_rng(seed))
        return fuse(match_points(np.asarray(decode(centres))))

    groups = [latents[categories == number] for number in range(categories.max() + 1)]
    pooled = prior(latents) if any(len(group) < prototypes for group in groups) else None
    priors = [pooled if len(group) < prototypes else prior(group) for group in groups]
    return np.array(priors, np.float32)


def match_points(prototypes: np.ndarray) -> np.ndarray:
    """Reorders each sheet of (K, sheets, n, 3) to lie as near as it can to the first prototype's.

    Averaging points that do not correspond would shrink the prior towards its centre.
    """
    matched = prototypes.copy()
    for other in matched[1:]:
        for reference, sheet in zip(matched[0], other, strict=True):
            sheet[:] = sheet[linear_sum_assignment(cdist(reference, sheet, "sqeuclidean"))[1]]
    return matched


def fuse(prototypes: np.ndarray) -> np.ndarray:
    """Averages (K, ..., 3) matched clouds, each weighted by 1 / its distance from their mean."""
    mean = prototypes.mean(axis=0).reshape(-1, 3)
    distances = np.array([chamfer(cloud.reshape(-1, 3), mean) for cloud in prototypes])
    return np.average(prototypes, axis=0, weights=1 / (distances + _EPSILON))
