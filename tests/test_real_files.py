"""The readers on files that the benchmarks' publishers ship, which this project may not include."""

import gzip
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy import ndimage
from support import ROOT, by_id, guided_words, prepare, train_words, voxel_words, write

from data_prep.cameras import Camera, project
from data_prep.framing import load_picture
from data_prep.mesh_files import load_mesh
from data_prep.meshes import Mesh, Part, normalise
from data_prep.render import Renderer, View
from data_prep.schema import Record
from data_prep.settings import RecordSettings
from data_prep.silhouettes import cell_centres, share_inside
from data_prep.sources import objectnet3d, pix3d
from data_prep.sources.shapenet import files
from data_prep.sources.split_lists import read_json, split_list
from data_prep.surfaces import area_normals
from data_prep.voxels import voxelise
from recon_jax.evaluation.scoring import evaluate
from recon_jax.evaluation.tables import format_report
from recon_jax.main import main

SAMPLES = Path(os.environ.get("RECON_JAX_SAMPLES", ROOT.parent / "shared/data/samples"))
SHAPENET, CHAIRS = SAMPLES / "shapenet", SAMPLES / "shapenet_chair_voxels/ShapeNetVox32/03001627"
CHAIR = "03001627/1a6f615e8b1b5ae4dbbc9440457e303e"
pytestmark = pytest.mark.skipif(
    not SAMPLES.is_dir(), reason="RECON_JAX_SAMPLES names no folder of the benchmarks' files"
)


def alpha(view):
    return np.asarray(Image.open(io.BytesIO(view)).getchannel("A"))


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


def splat(points, camera, side, radius):
    """The silhouette of points."""
    hit = np.zeros((side, side), bool)
    hit[tuple((project(camera, points) * side).astype(int).clip(0, side - 1).T[::-1])] = True
    return ndimage.binary_closing(np.pad(hit, 9), iterations=radius)[9:-9, 9:-9]


@pytest.mark.parametrize(
    ("name", "count", "low", "high"),
    [
        (CHAIR, 2163, (6, 0, 5), (25, 31, 26)),
        ("03001627/1a38407b3036795d19fb4103277a6b93", 3780, (10, 8, 0), (21, 23, 31)),
    ],
)
def test_a_binvox_has_its_known_cells(name, count, low, high):
    x, y, z = np.nonzero(files.read_binvox(SHAPENET / f"ShapeNetVox32/{name}/model.binvox"))
    stored = np.stack([z, y, 31 - x])  # the file's front is +X
    assert (len(x), tuple(stored.min(axis=1)), tuple(stored.max(axis=1))) == (count, low, high)


def test_a_rendering_has_its_known_pixels_camera_and_scale():
    views, cameras = files.read_renderings(SHAPENET / f"ShapeNetRendering/{CHAIR}/rendering", 24)
    assert len(views) == 24 and np.count_nonzero(alpha(views[0])) == 3008
    x, _, z = np.linalg.solve(cameras[0][:, :3], -cameras[0][:, 3])
    assert np.degrees(np.arctan2(-x, z)) % 360 == pytest.approx(209.190372118)
    centres = cell_centres(files.read_binvox(SHAPENET / f"ShapeNetVox32/{CHAIR}/model.binvox"))
    assert np.ptp(centres[:, 1]) * 32 / 31 == pytest.approx(0.737318, abs=0.01)


def test_published_voxels_cover_their_published_silhouettes():
    scores = []
    for own in files.Tree(SHAPENET).objects.values():
        if own.rendering and own.binvox:
            record = Record(*files.read_renderings(own.rendering, 6))
            centres = cell_centres(grid := files.read_binvox(own.binvox))
            assert share_inside(centres, record) > 0.99
            cell = np.ptp(centres[:, 1]) / np.ptp(np.nonzero(grid)[1])
            points = (
                centres[:, None] + cell * np.random.default_rng(0).uniform(-0.4, 0.4, (16, 3))
            ).reshape(-1, 3)
            scores += [
                overlap(splat(points, camera, 137, 1), alpha(view) > 0)
                for view, camera in zip(record.views, record.cameras, strict=True)
            ]
    assert len(scores) == 54 and np.median(scores) > 0.85


def test_surface_points_of_a_car_cover_its_published_silhouettes():
    name = "02958343/1a0bc9ab92c915167ae33d942430658c"
    points = np.loadtxt(SHAPENET / f"surface_points/{name}.xyz")[:, :3] @ files.V1.turn.T
    views, cameras = files.read_renderings(SHAPENET / f"ShapeNetRendering/{name}/rendering", 24)
    for view, camera in zip(views, cameras, strict=True):
        assert overlap(splat(points, camera, 137, 2), alpha(view) > 0) > 0.9


def test_meshes_and_clouds_fill_the_published_voxels():
    found = {
        name: own
        for (_, name), own in files.Tree(SHAPENET).objects.items()
        if (CHAIRS / name).exists()
    }
    meshes = {name: own.mesh for name, own in found.items() if own.mesh}
    assert len(meshes) == 2  # one of each version
    for name, mesh in meshes.items():
        ours = voxelise(files.read_mesh(mesh).triangles)
        assert (
            overlap(ours, files.read_binvox(CHAIRS / name / "model.binvox")) > 0.8
        )  # 0.3 if backwards
    name = "e76457b55a3c041cfe49db72b6ffb2c9"
    points = files.read_cloud(found[name].cloud, 30_000, np.random.default_rng(0))
    cells = ((points / np.ptp(points, axis=0).max() + 0.5) * 32).astype(int).clip(0, 31)
    assert files.read_binvox(CHAIRS / name / "model.binvox")[tuple(cells.T)].mean() > 0.98


@pytest.mark.parametrize(
    ("name", "counts", "shared"),
    [
        (
            "ShapeNet",
            (30_643, 0, 4371, 8770),
            [
                "53 ids in both train and test",
                "52 ids in both train and validation",
                "12 ids in both validation and test",
            ],
        ),
        (
            "ShapeNet_20",
            (6125, 24_517, 4371, 8770),
            ["13 ids in both train and test", "40 ids in both unlabelled and test"],
        ),
        ("Pix3D", (0, 0, 0, 2894), []),
        ("Pix3D_10", (750, 6789, 0, 2530), ["2,530 ids in both validation and test"]),
    ],
)
def test_a_published_list_has_its_known_counts_and_overlaps(name, counts, shared):
    path, is_shapenet = SAMPLES / f"splits/{name}.json.gz", name.startswith("ShapeNet")
    content = read_json(path)
    published = split_list(path, content, ids_are_global=is_shapenet, keep_overlaps=True)
    splits = list(published.splits.values())
    assert tuple(map(splits.count, ("train", "unlabelled", "validation", "test"))) == counts
    assert all(any(each in note for note in published.notes) for each in shared)
    safe = split_list(path, content, ids_are_global=is_shapenet).splits
    tested = {key[1] if is_shapenet else key for key, split in safe.items() if split == "test"}
    others = {key[1] if is_shapenet else key for key, split in safe.items() if split != "test"}
    assert list(safe.values()).count("test") == counts[3] and not tested & others


def test_mesh_rcnns_test_photos_are_ssmps(tmp_path):
    coco = json.loads(gzip.decompress((SAMPLES / "splits/pix3d_s1_test.json.gz").read_bytes()))
    names = {category["id"]: category["name"] for category in coco["categories"]}
    like = read_json(SAMPLES / "pix3d/pix3d.json")[0]
    items = [
        like
        | {
            "img": image["file_name"],
            "category": names[seen["category_id"]],
            "model": seen["model"],
        }
        for image, seen in zip(coco["images"], coco["annotations"], strict=True)
    ]
    write(tmp_path / "pix3d.json", json.dumps(items))
    tested = []
    for name in ("pix3d_s1_test", "Pix3D_10"):
        jobs = pix3d.plan(tmp_path, RecordSettings(), [SAMPLES / f"splits/{name}.json.gz"]).jobs
        tested.append([job.entry for job in jobs if job.entry.split == "test" and job.entry.shape])
    assert tested[0] == tested[1] and len(tested[0]) == 2530
    assert len({entry.group for entry in tested[0]}) == 395


@pytest.mark.parametrize("source", ["model.obj", "voxel.mat"])
def test_a_pix3d_shape_covers_its_masks_and_faces_the_front(tmp_path, source):
    other = {"model.obj": "voxel.mat", "voxel.mat": "model.obj"}[source]
    root = shutil.copytree(
        SAMPLES / "pix3d", tmp_path / "in", ignore=shutil.ignore_patterns(other, "chair")
    )
    dataset = prepare("pix3d", root, tmp_path / "out", "--masked", "--points=100000")
    for name in ("bed/0001", "bed/0002"):
        record = dataset.record(by_id(dataset)[name])
        mask = alpha(record.views[0]) > 127
        assert overlap(splat(record.points, record.cameras[0], len(mask), 2), mask) > 0.93
    assert record.points[record.points[:, 1] > 0.1, 2].max() < -0.3  # the headboard is at the back


def test_pix3d_files_have_their_known_values():
    import scipy.io

    folder = SAMPLES / "pix3d/model/bed/IKEA_MALM_2"
    grid = scipy.io.loadmat(folder / "voxel.mat")["voxel"] > 0
    cells = np.argwhere(grid)
    assert (len(cells), *cells.min(axis=0), *cells.max(axis=0)) == (
        161_968,
        16,
        0,
        40,
        111,
        127,
        87,
    )
    mesh = load_mesh(folder / "model.obj", pix3d.AXES)
    assert len(np.unique(mesh.triangles.reshape(-1, 3), axis=0)) == 137
    coarse = grid.reshape(32, 4, 32, 4, 32, 4).any(axis=(1, 3, 5)).transpose(0, 2, 1)[::-1]
    assert overlap(voxelise(mesh.triangles), coarse) > 0.9
    cut_out = load_picture(SAMPLES / "pix3d/img/bed/0001.png", SAMPLES / "pix3d/mask/bed/0001.png")
    assert cut_out.size == (395, 244) and np.count_nonzero(cut_out.getchannel("A")) == 40_522


def test_either_off_header_gives_the_same_mesh():
    first, second = (
        SAMPLES / f"modelnet/ModelNet{n}/bathtub/train/bathtub_0001.off" for n in (10, 40)
    )
    peer = trimesh.load_mesh(first, process=False)
    assert (len(peer.vertices), len(peer.faces)) == (3514, 3546)
    ours = load_mesh(first).triangles
    np.testing.assert_array_equal(load_mesh(second).triangles, ours)
    area = np.linalg.norm(area_normals(ours), axis=1).sum() / 2
    assert area == pytest.approx(peer.area / peer.scale**2)


@pytest.mark.parametrize(
    ("source", "counts", "skipped"), [("modelnet", 6, 0), ("objectnet3d", 4, 1)]
)
def test_chairs_stand_upright_with_their_backs_behind(source, counts, skipped, tmp_path, capsys):
    dataset = prepare(source, SAMPLES / source, tmp_path / "out")
    assert len(by_id(dataset)) == counts and f"{skipped} skipped" in capsys.readouterr().out
    for row in by_id(dataset).values():
        if row.category in ("chair", "sofa", "bed"):
            _, y, z = dataset.record(row).points.T
            assert z[y > 0.7 * y.max()].mean() < -0.5 * z.max()


def test_an_objectnet3d_annotation_looks_at_its_box():
    (seen,) = objectnet3d.read_annotation(SAMPLES / "objectnet3d/Annotations/n00.mat")
    assert (seen.shape, seen.box) == ("drones/01", (16, 72, 478, 375))
    np.testing.assert_allclose(
        project(seen.projection, np.zeros((1, 3))), [(249.09, 218.78)], atol=0.01
    )


@pytest.mark.parametrize(
    "file", sorted(SAMPLES.glob("raw_obj/*/*.obj")), ids=lambda file: file.stem
)
def test_an_artists_obj_looks_as_it_does_through_trimesh(file):
    ours, peer = load_mesh(file), trimesh.load_mesh(file, process=False, skip_materials=True)
    theirs = normalise(Mesh.of([Part(peer.triangles)]))
    first, second = (Renderer(m).render(View(Camera(30, 25, 1.4), 96)) for m in (ours, theirs))
    assert overlap(first[..., 3] > 0, second[..., 3] > 0) > 0.97
    assert any(ours.textures) == any(file.parent.glob("*.jpg"))


@pytest.mark.slow
def test_voxels_alone_prepare_and_say_that_nothing_trains_on_them(tmp_path, refusal):
    dataset = prepare("shapenet", SAMPLES / "shapenet_chair_voxels", tmp_path / "data")
    assert len(dataset.rows("shapes")) == 200
    assert "no shapes in its train split" in refusal(
        *voxel_words(tmp_path / "data", tmp_path / "r")
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "folder", "options", "words", "split"),
    [
        ("shapenet", "shapenet", [], voxel_words, "validation"),
        ("shapenet", "shapenet", [], train_words, "validation"),
        (
            "shapenet-chairs",
            "shapenet",
            ["--backgrounds", SAMPLES / "pix3d/img"],
            voxel_words,
            "validation",
        ),
        ("pix3d", "pix3d", [], voxel_words, "train"),
        ("modelnet", "modelnet", [], guided_words, "test"),
        (
            "meshes",
            "raw_obj",
            ["--preset=photos", "--unlabelled", SAMPLES / "product_photos"],
            train_words,
            "test",
        ),
    ],
    ids=range(6),
)
def test_each_source_trains_and_evaluates(source, folder, options, words, split, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    prepare(source, SAMPLES / folder, data, "--views=3", *options)
    assert main(words(data, run)) == 0
    (result,) = (report := evaluate(run, split=split))["results"]
    is_partial = source == "shapenet" and words is train_words  # one chair has voxels alone
    assert ("not the whole split: 1 objects" in format_report(report)) == is_partial
    means = result["mean_over_objects"]
    assert 0 < means["iou"] <= 1 if words is voxel_words else 0 < means["chamfer"] < 100
