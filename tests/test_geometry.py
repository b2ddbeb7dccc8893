"""Meshes, cameras, the renderer, voxels and the procedural furniture."""

import numpy as np
import pytest
import trimesh
from scipy import ndimage

from data_prep.cameras import Camera, project, random_camera
from data_prep.mesh_files import load_mesh
from data_prep.meshes import Mesh, Part, normalise
from data_prep.render import Renderer, View
from data_prep.sources import procedural
from data_prep.surfaces import sample_triangles
from data_prep.voxels import voxelise


def plain(mesh):
    return normalise(Mesh.of([Part(mesh.triangles, 200)]))


@pytest.mark.parametrize("suffix", ["obj", "ply", "stl", "off", "glb"])
def test_every_format_lands_in_the_common_frame(tmp_path, suffix):
    trimesh.creation.box((2, 3, 6)).apply_translation((5, 5, 5)).export(tmp_path / f"a.{suffix}")
    corners = load_mesh(tmp_path / f"a.{suffix}").triangles.reshape(-1, 3)
    np.testing.assert_allclose(corners.max(axis=0), np.array([2, 3, 6]) / 14, atol=1e-6)
    np.testing.assert_allclose(corners.min(axis=0), -corners.max(axis=0), atol=1e-6)


def test_a_scene_places_each_instance(tmp_path):
    scene = trimesh.Scene()
    for x in (0, 3):
        scene.add_geometry(
            trimesh.creation.box(), transform=trimesh.transformations.translation_matrix((x, 0, 0))
        )
    scene.export(tmp_path / "pair.glb")
    size = np.ptp(load_mesh(tmp_path / "pair.glb").triangles, axis=(0, 1))
    np.testing.assert_allclose(size / size[1], [4, 1, 1], rtol=1e-6)


def test_samples_lie_on_the_surface_in_proportion_to_area():
    points = sample_triangles(
        plain(trimesh.creation.box((2, 3, 6))).triangles, 20_000, np.random.default_rng(0)
    )
    on_face = np.isclose(np.abs(points), np.array([2, 3, 6]) / 14, atol=1e-6)
    assert on_face.any(axis=1).all()
    np.testing.assert_allclose(on_face.mean(axis=0), np.array([18, 12, 6]) / 36, atol=0.015)


def test_the_front_camera_sees_x_to_the_right_and_y_up():
    seen = project(Camera(0, 0, 2).projection, np.array([[0, 0, 0], [0.2, 0, 0], [0, 0.2, 0]]))
    step = 0.1 * 149.84 / 137
    np.testing.assert_allclose(seen, [[0.5, 0.5], [0.5 + step, 0.5], [0.5, 0.5 - step]])


def test_a_sphere_covers_the_area_that_optics_gives():
    sphere = plain(trimesh.creation.icosphere(4))
    alpha = Renderer(sphere).render(View(Camera(40, 25, 1.5), 137))[..., 3] / 255
    radius = 149.84 * np.tan(np.arcsin(0.5 / np.sqrt(3) / 1.5))
    np.testing.assert_allclose(alpha.sum(), np.pi * radius**2, rtol=0.01)


@pytest.mark.parametrize("category", procedural.DESIGNS)
def test_points_pictures_and_voxels_of_one_mesh_agree(category):
    rng, mesh = np.random.default_rng(0), procedural.make_mesh(category, 1)
    points, camera = sample_triangles(mesh.triangles, 2000, rng), random_camera(rng)
    covered = ndimage.binary_dilation(Renderer(mesh).render(View(camera, 137))[..., 3] > 0)
    right, down = (project(camera.projection, points) * 137).astype(int).clip(0, 136).T
    assert covered[down, right].mean() > 0.995
    cells = ((points / (2 * np.abs(mesh.triangles).max()) + 0.5) * 32).astype(int).clip(0, 31)
    assert voxelise(mesh.triangles)[tuple(cells.T)].all()


def test_a_box_fills_the_cells_worked_by_hand():
    expected = np.zeros((32, 32, 32), bool)
    expected[:, 11:21, 14:18] = True
    np.testing.assert_array_equal(voxelise(trimesh.creation.box((32, 9, 3)).triangles), expected)


def test_a_sphere_is_solid_and_no_larger_than_its_touched_cells():
    grid = voxelise(trimesh.creation.icosphere(4).triangles)
    nearest = np.linalg.norm(np.abs(np.indices(grid.shape) - 15.5) - 0.5, axis=0)
    assert grid[nearest < 15.9].all() and not grid[nearest > 16.01].any()


@pytest.mark.parametrize("category", procedural.DESIGNS)
def test_procedural_furniture_varies_in_structure_and_repeats_by_seed(category):
    meshes = [procedural.make_mesh(category, seed).triangles for seed in range(30)]
    assert len({len(mesh) for mesh in meshes}) >= 3
    np.testing.assert_array_equal(meshes[0], procedural.make_mesh(category, 0).triangles)
