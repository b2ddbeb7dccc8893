"""A user's photos: of their meshes, and unlabelled."""

import json
import warnings

import numpy as np
import pytest
from PIL import Image
from shapes import bricks
from support import by_id, guided_words, prepare, train_words, voxel_words, write

import recon_jax
from data_prep.framing import frame, has_outline, load_picture
from recon_jax.data.pools import choose_pools
from recon_jax.evaluation.scoring import evaluate
from recon_jax.main import main

MANIFEST = (
    "id,category,split\noak,chair,train\nelm,chair,train\nash,table,validation\nfir,table,test"
)


def scene(seed, size=(160, 120)):
    """Smooth, so that it survives JPEG, and with no plain border."""
    colours = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def mask(size=(160, 120)):
    picture = Image.new("L", size)
    picture.paste(255, (40, 30, 100, 70))
    return picture


def seen(*where):
    pixels = frame(load_picture(*where), 32, "object") / 255
    return np.dstack([pixels[..., :3] * pixels[..., 3:], pixels[..., 3]])


@pytest.fixture
def meshes(tmp_path):
    for seed, name in enumerate(["oak", "elm", "ash", "fir"]):
        write(tmp_path / f"meshes/wood/{name}.obj", bricks(seed))
    write(tmp_path / "meshes/manifest.csv", MANIFEST)
    return tmp_path / "meshes"


def test_photos_find_their_meshes_by_name_and_share_their_splits(meshes, tmp_path, capsys):
    names = {"OAK.jpg": "oak", "oak_2.png": "oak", "fir (3).webp": "fir", "ash/IMG_1.tif": "ash"}
    for seed, name in enumerate([*names, "pine.png", "elm/oak.png"]):
        write(tmp_path / "photos" / name, scene(seed))
    dataset = prepare("meshes", meshes, tmp_path / "out", "--photos", tmp_path / "photos")
    rows, said = by_id(dataset), capsys.readouterr().err
    assert {row.id: row.shape for row in rows.values() if row.photo} == {
        f"photos/{n}": m for n, m in names.items()
    }
    for name, mesh in names.items():
        photo, shape = rows[f"photos/{name}"], rows[mesh]
        assert (photo.split, photo.category, photo.group) == (
            shape.split,
            shape.category,
            shape.group,
        )
        np.testing.assert_array_equal(dataset.record(photo).points, dataset.record(shape).points)
    assert "no mesh is named 'pine'" in said and "could show elm or oak" in said


def test_a_shape_is_stored_once(meshes, tmp_path):
    import tensorflow_datasets as tfds

    write(tmp_path / "photos/fir.png", scene(0))
    prepare("meshes", meshes, tmp_path / "out", "--photos", tmp_path / "photos")
    shape, photo = tfds.builder_from_directory(tmp_path / "out").as_data_source(split="test")
    assert (photo["shape"], len(photo["points"]), len(photo["voxels"])) == (shape["id"], 0, 0)


def test_a_stored_photo_looks_as_the_photo_does_to_prediction(meshes, tmp_path):
    photos = tmp_path / "photos"
    plain = Image.new("RGB", (1600, 1200), "white")
    plain.paste(scene(3, (90, 70)).point(lambda value: value // 2), (1300, 200))
    framed = scene(4)
    framed.paste(Image.new("RGB", (60, 60), "brown"), (40, 30))  # its crop has a plain border
    framed.paste(scene(5, (20, 20)), (60, 50))
    cases = {
        "oak.png": (scene(0, (900, 500)),),
        "elm.png": (scene(1), write(photos / "elm_mask.png", mask())),
        "a.png": (scene(2), write(photos / "cut/a.png", mask())),
        "b.png": (framed, None, (40, 30, 100, 90)),
        "ash.png": (plain,),
    }
    for name, (picture, *_) in cases.items():
        write(photos / name, picture)
    table = "Shoot;;\n\nPhoto;Mesh;Mask;Left;Top;Right;Bottom\n"
    table += "a.png;FIR;cut\\a.png\nb;wood/fir.obj;;40;30;100,0;90"
    write(photos / "photos.csv", table.encode("utf-8-sig"))
    dataset = prepare("meshes", meshes, tmp_path / "out", "--photos", photos)
    rows = {row.id: row for row in by_id(dataset).values() if row.photo}
    assert set(rows) == {f"photos/{name}" for name in cases}
    for name, where in cases.items():
        (view,) = dataset.record(rows[f"photos/{name}"]).views
        assert np.abs(seen(view) - seen(*where)).mean() < 0.012, name
        assert has_outline(load_picture(view)) == (name not in ("oak.png", "b.png"))
        assert max(load_picture(view).size) <= 256


def test_a_texture_beside_its_mesh_is_no_photo_of_it(meshes, tmp_path):
    write(meshes / "wood/oak.mtl", "newmtl a\nmap_Kd -s 1 1 1 OAK.png")
    write(meshes / "wood/oak.png", scene(0))
    write(meshes / "wood/oak_1.png", scene(1))
    dataset = prepare("meshes", meshes, tmp_path / "out", "--photos", meshes)
    assert [row.id for row in by_id(dataset).values() if row.photo] == ["photos/wood/oak_1.png"]


def test_unlabelled_photos_feed_any_category_and_bad_or_held_out_ones_are_named(
    meshes, tmp_path, capsys
):
    write(tmp_path / "photos/fir.png", scene(0))
    for name, content in {
        "copy of fir.bmp": scene(0),
        "deep/er/good.JPG": scene(1),
        "phone.heic": b"\0\0\0\x18ftypheic",
        "odd.png": scene(2),
        "odd.mask.png": mask((120, 160)),
    }.items():
        write(tmp_path / "pool" / name, content)
    options = "--photos", tmp_path / "photos", "--unlabelled", tmp_path / "pool"
    dataset, said = prepare("meshes", meshes, tmp_path / "out", *options), capsys.readouterr()
    (row,) = choose_pools(dataset, 1, 0, category="chair").unlabelled
    assert row.id == "unlabelled/deep/er/good.JPG" and dataset.record(row).points is None
    assert "3 skipped" in said.out and "same picture as photos/fir.png in test" in said.err
    assert "phone.heic is not in a known format" in said.err and "120 × 160 pixels" in said.err


def test_a_labelled_photo_inside_the_unlabelled_folder_is_not_used_twice(meshes, tmp_path):
    write(tmp_path / "all/labelled/fir.png", scene(0))
    write(tmp_path / "all/labelled/photos.csv", "photo,left,top,right,bottom\nfir,9,9,90,90")
    write(tmp_path / "all/other.png", scene(1))
    options = "--photos", tmp_path / "all/labelled", "--unlabelled", tmp_path / "all"
    dataset = prepare("meshes", meshes, tmp_path / "out", *options)
    assert [row.id for row in dataset.rows("unlabelled")] == ["unlabelled/other.png"]


def test_photos_of_no_mesh_are_refused(meshes, tmp_path, refusal):
    write(tmp_path / "photos/IMG_1.png", scene(0))
    line = refusal(
        "prepare", "meshes", meshes, "--photos", tmp_path / "photos", "--out", tmp_path / "o"
    )
    assert "no photo" in line and "--unlabelled" in line


@pytest.mark.slow
@pytest.mark.parametrize("words", [train_words, voxel_words, guided_words])
def test_every_method_trains_on_renderings_and_photos_together(words, meshes, tmp_path, capsys):
    for seed, name in enumerate(["oak_1", "oak_2", "elm", "ash", "fir"]):
        write(meshes / f"{name}.jpg", scene(seed))
        write(tmp_path / f"pool/{seed}.jpg", scene(10 + seed))
    data, run = tmp_path / "data", tmp_path / "run"
    prepare(
        "meshes", meshes, data, "--views=3", "--photos", meshes, "--unlabelled", tmp_path / "pool"
    )
    assert main(words(data, run, {"data.labelled_fraction": 1})) == 0
    assert "5 labelled objects in 1 categories, 5 unlabelled" in capsys.readouterr().out
    for only, ids in {
        None: ["fir", "photos/fir.jpg"],
        "photos": ["photos/fir.jpg"],
        "renderings": ["fir"],
    }.items():
        assert [each["id"] for each in evaluate(run, only=only)["results"][0]["objects"]] == ids
    assert json.loads((run / "eval/test.json").read_text())["protocol"]["photos"] == 0
    with warnings.catch_warnings(action="error", category=UserWarning):  # it has seen backgrounds
        shape = recon_jax.load(run).reconstruct(meshes / "fir.jpg")
    assert {match.id for match in shape.retrieved} == (
        {"oak", "elm"} if words is guided_words else set()
    )
