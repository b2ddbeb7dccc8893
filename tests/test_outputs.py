"""Shape files, sizes and viewers, for clouds and grids alike."""

import io
import sys
import webbrowser

import numpy as np
import pytest
import trimesh
from PIL import Image
from support import STORED_RUNS, pairwise, succeed, write

import recon_jax
from data_prep.errors import UserError
from data_prep.sources.procedural import make_mesh
from data_prep.surfaces import sample_triangles
from data_prep.voxels import voxelise
from recon_jax.inference.shape import SUFFIXES, Shape
from recon_jax.main import main
from recon_jax.metrics import chamfer

CHAIR = make_mesh("chair", 0).triangles
CLOUD = Shape(sample_triangles(CHAIR, 2048, np.random.default_rng(0)), "chair")
GRID = Shape.from_voxels(voxelise(CHAIR))


def read_back(path):
    """Points on what the file holds, by readers that are not ours."""
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".binvox":
        grid = trimesh.load(path).matrix
        _, _, corner, side = (line.split()[1:] for line in path.read_bytes().splitlines()[:4])
        return np.float64(corner) + (np.argwhere(grid) + 0.5) / 32 * float(*side)
    (found,) = trimesh.load_scene(path).dump()
    return found.vertices


@pytest.mark.parametrize("shape", [CLOUD, GRID], ids=["cloud", "grid"])
@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb", ".stl", ".binvox"])
def test_every_format_stands_in_the_same_frame_at_any_size(shape, suffix, tmp_path):
    shape.save(tmp_path / f"a{suffix}")
    points = read_back(tmp_path / f"a{suffix}")
    assert chamfer(points, CLOUD.points) < 0.045
    for turned in (points * [1, -1, 1], points * [1, 1, -1], points[:, [0, 2, 1]]):
        assert chamfer(turned, CLOUD.points) > 0.06
    shape.scaled(900, "height").save(tmp_path / f"b{suffix}")
    height = np.ptp(read_back(tmp_path / f"b{suffix}")[:, 1])
    # The chair is higher than it is wide, so the centres of its 32 layers span 31 of them.
    assert height == pytest.approx(900 * (31 / 32 if suffix == ".binvox" else 1), rel=1e-4)


def test_a_sphere_of_points_becomes_a_ball():
    points = np.random.default_rng(0).normal(size=(2048, 3))
    points *= 0.3 / np.linalg.norm(points, axis=1, keepdims=True)
    mesh = trimesh.Trimesh(*Shape(points, None).mesh())
    assert mesh.volume == pytest.approx(4 / 3 * np.pi * 0.3**3, rel=0.05) and mesh.euler_number == 2


def test_a_ring_keeps_its_hole():
    points, _ = trimesh.sample.sample_surface(trimesh.creation.torus(0.3, 0.08), 2048, seed=0)
    assert trimesh.Trimesh(*Shape(points, None).mesh()).euler_number == 0


@pytest.mark.parametrize("seed", range(6))
def test_any_cloud_becomes_a_closed_mesh_with_its_bounds(seed, tmp_path):
    rng = np.random.default_rng(seed)
    points = [
        rng.normal(0, 0.1, (2048, 3)),
        rng.uniform(-0.4, 0.4, (2048, 3)) * [1, 0, 1],
        rng.uniform(-0.5, 0.5, (1024, 3)) * [0, 1, 0],
        rng.uniform(-0.3, 0.3, (5, 3)),
        np.repeat(rng.uniform(-0.3, 0.3, (64, 3)), 32, axis=0),
        CLOUD.points + rng.normal(0, 0.02, (2048, 3)),
    ][seed]
    Shape(points, None).save(tmp_path / "a.stl")
    mesh = trimesh.load_mesh(tmp_path / "a.stl")
    assert mesh.is_watertight and mesh.is_winding_consistent and mesh.volume > 0
    np.testing.assert_allclose(mesh.bounds, [points.min(axis=0), points.max(axis=0)], atol=0.01)
    assert np.median(pairwise(mesh.vertices[::20], points).min(axis=1)) < 0.04


@pytest.mark.parametrize(
    ("size", "side"), [(0, "longest"), (-1, "width"), (np.nan, "depth"), (1, "girth")]
)
def test_a_mistaken_size(size, side):
    with pytest.raises(UserError, match=r"give a length|not a side"):
        CLOUD.scaled(size, side)


@pytest.mark.parametrize("name", STORED_RUNS)
def test_every_method_writes_every_format_with_what_it_saw(name, stored, records, tmp_path):
    model = recon_jax.load(run := stored(name))
    picture = write(tmp_path / "a.png", records[0].views[0])
    shape = model.reconstruct(picture)
    for suffix in SUFFIXES:
        shape.save(tmp_path / f"shape{suffix}")
        assert len(read_back(tmp_path / f"shape{suffix}")) > 30
    out = tmp_path / "chair.glb"
    succeed("predict", run, picture, picture, "--out", out, "--mesh", "--size=Width=2", "--seen")
    assert trimesh.load_mesh(out).extents[0] == pytest.approx(2, rel=1e-4)
    colours, alpha = np.split(np.hstack([shape.seen[0]] * 2) / 255, [3], axis=2)
    expected = 255 * colours * alpha + 240 * (1 - alpha)
    np.testing.assert_allclose(Image.open(tmp_path / "chair_seen.png"), expected, atol=1)


def test_a_folder_gives_what_each_object_gives_alone(stored, records, tmp_path, capsys, refusal):
    run, folder, out = stored("run"), tmp_path / "objects", tmp_path / "objects" / "shapes"
    view = np.asarray(Image.open(io.BytesIO(records[3].views[0])))
    busy = np.where(view[..., 3:] > 0, view[..., :3], np.random.default_rng(0).integers(256))
    expected = {
        "a.png": [write(folder / "a.png", records[0].views[0])],
        "a.WEBP": [write(folder / "a.WEBP", Image.fromarray(view))],
        "v1.2_seen": [write(folder / "v1.2_seen.png", records[1].views[0])],
        "sets/b": [write(folder / f"sets/b/{n}.png", v) for n, v in enumerate(records[2].views)],
        "masked": [view],
    }
    write(folder / "masked.png", Image.fromarray(busy.astype(np.uint8)))
    write(folder / "masked_mask.png", Image.fromarray(view[..., 3]))
    write(folder / "broken.jpg", "not a picture")
    words = "predict", run, folder, "--out", out, "--format=NPY", "--seen"
    assert main(list(map(str, words))) == 1
    printed = capsys.readouterr()
    assert "Wrote 5 shapes" in printed.out and "broken.jpg is not in a known format" in printed.err
    model = recon_jax.load(run)
    assert len(list(out.rglob("*.npy"))) == len(expected)
    for name, views in expected.items():
        alone = model.reconstruct(views).points
        np.testing.assert_allclose(np.load(out / f"{name}.npy"), alone, atol=1e-5)

    (folder / "broken.jpg").unlink()
    assert "add --overwrite" in refusal(*words)
    assert "give --out a folder" in refusal("predict", run, folder, "--out", tmp_path / "a.ply")
    succeed(*words, "--overwrite", "--separate")
    assert "Found 7 objects in 7 pictures" in capsys.readouterr().out


def test_many_objects_come_in_order_and_lazily(stored, records):
    model = recon_jax.load(stored("guided_run"))
    objects = [record.views[: 1 + number % 2] for number, record in enumerate(records)]
    endless = (objects[number % len(objects)] for number in range(10**9))
    for views, shape in zip(objects, model.reconstruct_many(endless), strict=False):
        alone = model.reconstruct(views)
        np.testing.assert_allclose(shape.points, alone.points, atol=1e-5)
        assert shape.retrieved[0].id == alone.retrieved[0].id


def test_show_opens_a_page_or_says_where_it_is(monkeypatch, capsys):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    monkeypatch.setitem(sys.modules, "ipykernel", None)  # importing it makes no notebook
    CLOUD.show()
    assert opened[0].removeprefix("file://") in capsys.readouterr().out
    (trace,) = CLOUD.figure().data
    np.testing.assert_array_equal(np.stack([trace.y, trace.z, trace.x], 1), CLOUD.points)
