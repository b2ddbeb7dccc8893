"""Tells which shapes are near-duplicates, whatever their format, unit, colours and triangles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from data_prep.files import digest
from data_prep.meshes import bounds
from data_prep.surfaces import area_normals

_SAMPLES = 8192
_WAVES = 5
_THINNEST = 0.05
_REACH = 0.12  # a remeshed copy lies about 0.03 away, and one stretched by a tenth 0.05
_NEIGHBOURS = 16
# Changing either moves users' objects between splits. The offset keeps round sizes off the edges.
_KEY_STEP, _KEY_OFFSET = 0.02, 0.3819
_STEPS = np.array([0.7548776662466927, 0.5698402909980532])  # of the R2 low-discrepancy sequence


class Signature(NamedTuple):
    """What stands for a shape when splits are chosen.

    Attributes:
        key: The same for its copies, however they are turned, and for most of its near-duplicates.
        descriptor: (D,) close to a near-duplicate's.
    """

    key: str
    descriptor: np.ndarray


def signature_of(triangles: np.ndarray) -> Signature:
    """Of (F, 3, 3) corners in the common frame."""
    areas = np.linalg.norm(area_normals(triangles), axis=1)
    shares, sides = areas / areas.sum(), np.subtract(*bounds(triangles)[::-1])
    # Exact moments of the surface, so that they do not depend on how it is cut into triangles.
    sums = triangles.sum(axis=1)
    centroid = shares @ sums / 3
    spread = np.sqrt(shares @ (sums**2 + np.einsum("fcd,fcd->fd", triangles, triangles)) / 12)
    measures = np.sort([sides, np.abs(centroid), spread], axis=1)
    key = digest(np.floor(measures / _KEY_STEP + _KEY_OFFSET).astype(int).tolist())

    inside = _even_samples(triangles, shares) / np.maximum(sides, _THINNEST) + 0.5
    x, y, z = np.cos(np.pi * inside.T[..., None] * np.arange(_WAVES))
    waves = (x[:, :, None] * y[:, None]).reshape(_SAMPLES, -1).T @ z / _SAMPLES
    return Signature(key, np.append(waves, sides).astype(np.float32))


def near_duplicates(signatures: Sequence[Signature]) -> list[tuple[int, int]]:
    """Enough pairs of positions to connect every near-duplicate with its likes."""
    if not signatures:
        return []
    # Exact copies count once, so that a crowd of them does not hide its other neighbours.
    descriptors = np.stack([each.descriptor for each in signatures])
    distinct, first, kind = np.unique(descriptors, axis=0, return_index=True, return_inverse=True)
    copies = [(number, int(original)) for number, original in enumerate(first[kind.ravel()])]
    gaps, nearest = KDTree(distinct).query(
        distinct, _NEIGHBOURS, distance_upper_bound=_REACH, workers=-1
    )
    own, rank = np.nonzero(np.isfinite(gaps))
    close = zip(first[own].tolist(), first[nearest[own, rank]].tolist(), strict=True)
    return [(a, b) for a, b in [*copies, *close] if a != b]


def _even_samples(triangles: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Far less noisy than independent samples."""
    numbers = np.arange(_SAMPLES) + 0.5
    faces = np.searchsorted(shares.cumsum(), numbers / _SAMPLES)
    u, v = (numbers[:, None] * _STEPS % 1).T
    weights = np.sqrt(u) * [-np.ones_like(v), 1 - v, v] + [[1], [0], [0]]
    return np.einsum("cn,ncd->nd", weights, triangles[faces])
