"""A chair that differs from its every turn and mirror image, and shapes that all differ."""

import numpy as np
import trimesh


def chair():
    """In the common frame: a seat, a back at -Z, and one arm at +X."""
    boxes = [[(0, 0, 0), (4, 3, 5)], [(0, 3, 0), (4, 8, 1)], [(3, 3, 1), (4, 5, 5)]]
    mesh = trimesh.util.concatenate([trimesh.creation.box(bounds=each) for each in boxes])
    return mesh.apply_translation((-2, -4, -2.5)).apply_scale(1 / np.sqrt(105))


def assert_is_the_chair(record):
    if record.points is not None:
        x, y, z = (record.points * np.sqrt(105) + (2, 4, 2.5)).T
        np.testing.assert_allclose([np.ptp(x), np.ptp(y), np.ptp(z)], (4, 8, 5), atol=0.3)
        assert z[y > 5.3].max() < 1.3 and x[(y > 3.3) & (z > 1.3)].min() > 2.7
    if record.voxels is not None:
        x, y, z = ((np.argwhere(record.voxels) - 15.5) / 4 + (2, 4, 2.5)).T
        assert np.ptp(y) > 7.4 and z[y > 5.5].max() < 1.5 and x[(y > 3.5) & (z > 1.5)].min() > 2.5
    assert record.points is not None or record.voxels is not None


def bricks(seed):
    """Three random boxes."""
    corners = np.sort(np.random.default_rng(seed).uniform(0, 1, (3, 2, 3)), axis=1)
    corners[:, 1] += 0.1
    return trimesh.util.concatenate([trimesh.creation.box(bounds=each) for each in corners])
