"""What users of Pix2Vox, 3D-R2N2 and AtlasNet reported of their own pictures."""

import io

import numpy as np
import pytest
import trimesh
from PIL import Image
from support import STORED_RUNS, succeed, write

import recon_jax
from data_prep import scenes


@pytest.fixture
def view(records):
    return Image.open(io.BytesIO(records[0].views[0]))


@pytest.mark.parametrize("name", STORED_RUNS)
def test_one_picture_and_no_dataset_give_a_shape_file(name, stored, view, tmp_path):
    succeed("predict", stored(name), write(tmp_path / "a.png", view), "--out", tmp_path / "a.stl")
    assert trimesh.load_mesh(tmp_path / "a.stl").is_volume


@pytest.mark.parametrize("name", STORED_RUNS)
def test_several_pictures_give_one_fused_shape(name, stored, records):
    model, views = recon_jax.load(stored(name)), records[0].views[:2]
    fused = model.reconstruct(views)
    assert len(fused.seen) == 2
    for view in views:
        assert not np.array_equal(model.reconstruct(view).points, fused.points)


def test_a_phone_photo_of_any_size_is_framed_as_in_training(stored, view, tmp_path):
    light = np.add.outer(np.linspace(0, 25, 4032, dtype="f4"), np.linspace(0, 20, 3024, dtype="f4"))
    wall = Image.fromarray((light[..., None] + np.float32([60, 200, 90])).astype(np.uint8))
    large = view.resize((720, 720), Image.Resampling.NEAREST)
    wall.paste(large, (2100, 400), large)
    exif = Image.Exif()
    exif[0x0112] = 6
    wall.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "IMG_0001.JPG", exif=exif)
    model = recon_jax.load(stored("guided_run"))
    found, trained = (
        model.reconstruct(p).seen_picture() for p in (tmp_path / "IMG_0001.JPG", view)
    )
    assert np.abs(np.float32(found) - np.float32(trained)).mean() < 8


def test_an_unfamiliar_background_gets_a_warning_or_a_mask(stored, view, tmp_path, capsys):
    room = scenes.generated(0).resize(view.size).convert("RGBA")
    photo = write(tmp_path / "chair.jpg", Image.alpha_composite(room, view).convert("RGB"))
    words = "predict", stored("run"), photo, "--out", tmp_path / "a.ply", "--overwrite"
    succeed(*words)
    assert "warning: " in capsys.readouterr().err
    succeed(*words, "--mask", write(tmp_path / "mask.png", view.getchannel("A")))
    assert not capsys.readouterr().err
