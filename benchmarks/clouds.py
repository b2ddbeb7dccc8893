"""Inputs for the point operations. A k-d tree's speed depends on them, so there are three kinds."""

import itertools

import numpy as np

from data_prep.sources import procedural
from data_prep.surfaces import sample_triangles


def cloud_pairs(kind: str, batch: int, points: int) -> tuple[np.ndarray, np.ndarray]:
    """Two (batch, points, 3) arrays: of a "cube", of the "same" surfaces or of "unlike" ones."""
    rng = np.random.default_rng(0)
    if kind == "cube":
        return tuple(rng.random((2, batch, points, 3), np.float32))
    designs = zip(itertools.cycle(procedural.DESIGNS), range(batch + 1))
    meshes = list(itertools.starmap(procedural.make_mesh, designs))
    others = meshes[:-1] if kind == "same" else meshes[1:]
    return tuple(
        np.stack([sample_triangles(mesh.triangles, points, rng) for mesh in group])
        for group in (meshes[:-1], others)
    )
