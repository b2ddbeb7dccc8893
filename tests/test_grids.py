"""Voxel grids: their scores, their surfaces and their files."""

import numpy as np
import pytest
import trimesh
from scipy import ndimage
from support import pairwise

from data_prep.errors import UserError
from data_prep.schema import Record
from data_prep.sources.procedural import make_mesh
from data_prep.surfaces import sample_triangles
from data_prep.voxels import voxelise
from recon_jax.evaluation.judge import judge
from recon_jax.inference.shape import Shape
from recon_jax.metrics import VoxelScorer, chamfer, iou


def box(x, y, z):
    grid = np.zeros((32, 32, 32), bool)
    grid[slice(*x), slice(*y), slice(*z)] = True
    return grid


BLOCK = box((0, 8), (4, 16), (8, 32))
EMPTY = np.zeros_like(BLOCK)


def test_iou_worked_by_hand():
    assert iou(BLOCK, box((4, 12), (4, 16), (8, 32))) == pytest.approx(1 / 3)
    assert iou(BLOCK, BLOCK) == 1 and iou(EMPTY, BLOCK) == iou(EMPTY, EMPTY) == 0


def test_the_f_score_follows_the_density_of_its_samples():
    # At level 0 the surface is the block moved out by half a cell, with its edges bevelled.
    sides = np.array([7, 11, 23])
    area = (2 * sides @ np.roll(sides, 1) + 4 * np.sqrt(2) * sides.sum() + 4 * np.sqrt(3)) / 33**2
    near = 1 - np.exp(-8192 * np.pi * 0.01**2 / area)
    scorer = VoxelScorer(BLOCK)
    assert scorer(BLOCK) == pytest.approx({"iou": 1, "surface_f_score": near}, abs=0.015)
    assert scorer(box((1, 7), (5, 15), (9, 31)))["surface_f_score"] == 0


def test_an_empty_prediction_scores_0_and_is_not_written(tmp_path):
    shape, points = Shape.from_voxels(EMPTY), np.full((2048, 3), [0.3, 0, 0.4])
    (scores,) = judge(Record([], points=points, voxels=BLOCK), [shape], {})
    assert scores["empty"] and scores["iou"] == scores["surface_f_score"] == scores["f_score"] == 0
    assert scores["chamfer"] == pytest.approx(100)
    assert shape.is_empty and shape.points.shape == (0, 3)
    for name in ("shape.obj", "shape.npy", "shape.binvox"):
        with pytest.raises(UserError, match="is empty"):
            shape.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_points_sample_the_surface_in_the_common_frame():
    points, half = Shape.from_voxels(BLOCK).points, np.array([8, 12, 24]) / 28 / 2
    assert points.shape == (2048, 3) and points.dtype == np.float32
    np.testing.assert_allclose([points.min(axis=0), points.max(axis=0)], [-half, half], atol=1e-4)
    assert (half - np.abs(points)).min(axis=1).max() < 0.5 / 28


def test_a_meshs_own_grid_gives_points_near_the_mesh():
    mesh = make_mesh("chair", 0)
    truth = sample_triangles(mesh.triangles, 2048, np.random.default_rng(0))
    points = Shape.from_voxels(voxelise(mesh.triangles)).points
    assert chamfer(points, truth) < 0.04 < chamfer(points * [1, 1, -1], truth)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb", ".stl"])
def test_meshes_are_closed_and_face_outwards(suffix, tmp_path):
    rng = np.random.default_rng(0)
    noise = [
        box((20, 32), (0, 12), (9, 21)) & (rng.random(BLOCK.shape) < p) for p in (0.2, 0.5, 0.8)
    ]
    chequered = box((0, 6), (0, 6), (0, 6)) & (np.indices(BLOCK.shape).sum(axis=0) % 2 == 0)
    for grid in (BLOCK, ~EMPTY, box((3, 4), (3, 4), (3, 4)), chequered, *noise):
        Shape.from_voxels(grid).save(tmp_path / f"shape{suffix}")
        mesh = trimesh.load_mesh(tmp_path / f"shape{suffix}")
        assert mesh.is_watertight and mesh.is_winding_consistent and mesh.volume > 0
        np.testing.assert_allclose(mesh.bounds.sum(axis=0), 0, atol=1e-6)
        assert np.linalg.norm(mesh.extents) == pytest.approx(1, abs=3e-3)


def test_binvox_and_numpy_files_hold_the_grid(tmp_path):
    grid = BLOCK | box((0, 20), (4, 6), (8, 10))
    shape = Shape.from_voxels(grid)
    for name in ("shape.npy", "shape.binvox"):
        shape.save(tmp_path / name)
    np.testing.assert_array_equal(np.load(tmp_path / "shape.npy"), grid)

    header, runs = (tmp_path / "shape.binvox").read_bytes().split(b"data\n", 1)
    fields = {name: rest for name, *rest in map(str.split, header.decode().splitlines())}
    assert header.startswith(b"#binvox 1\n") and fields["dim"] == ["32"] * 3
    assert set(fields) == {"#binvox", "dim", "translate", "scale"}
    cells = np.repeat(list(runs[::2]), list(runs[1::2])).reshape(32, 32, 32).swapaxes(1, 2)
    np.testing.assert_array_equal(cells, grid)
    outer = np.argwhere(grid & ~ndimage.binary_erosion(grid))
    centres = np.float64(fields["translate"]) + (outer + 0.5) / 32 * float(*fields["scale"])
    assert pairwise(shape.points, centres).min(axis=1).max() < float(*fields["scale"]) / 32
