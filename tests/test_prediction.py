"""Predicting and scoring with a trained run."""

import io
import json
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy import stats
from support import reference_chamfer, write

from recon_jax.evaluation.summary import summarise
from recon_jax.main import main
from recon_jax.metrics import point_scores


@pytest.fixture
def pictures(records):
    return [Image.open(io.BytesIO(view)) for view in records[0].views]


def test_paths_images_and_arrays_give_one_shape(model, pictures, tmp_path):
    pictures[0].save(tmp_path / "view.png")
    shape = model.reconstruct(str(tmp_path / "view.png"))
    assert shape.points.shape == (2048, 3) and shape.voxels is None
    assert len(np.unique(shape.points, axis=0)) == 2048
    for same in (pictures[0], [np.asarray(pictures[0])], np.asarray(pictures[0])[None]):
        np.testing.assert_array_equal(model.reconstruct(same).points, shape.points)


def test_every_view_counts_and_their_order_does_not(model, pictures):
    points = model.reconstruct(pictures).points
    np.testing.assert_array_equal(model.reconstruct(pictures[::-1]).points, points)
    assert not np.array_equal(model.reconstruct(pictures[:1] * 3).points, points)


def test_a_named_category_picks_the_prior(model, pictures):
    bed, lamp = (model.reconstruct(pictures[0], name) for name in ("Bed", "lamp"))
    assert (bed.category, lamp.category) == ("bed", "lamp") and not np.allclose(
        bed.points, lamp.points
    )


def test_a_mask_or_a_box_finds_the_object_in_a_busy_photo(run, model, pictures, tmp_path, refusal):
    view = np.asarray(pictures[0])
    noise = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
    busy = np.where(view[..., 3:] > 0, view[..., :3], noise)
    expected = model.reconstruct(view).points
    np.testing.assert_array_equal(model.reconstruct(busy, masks=view[..., 3]).points, expected)
    several = model.reconstruct([busy, view], masks=[view[..., 3], None])
    np.testing.assert_array_equal(several.points, model.reconstruct([view, view]).points)

    photo = write(tmp_path / "two.png", Image.fromarray(np.hstack([view, view[::-1]])))
    words = ["predict", str(run), str(photo), "--out", str(tmp_path / "a.npy")]
    assert "1 pictures and 2 masks" in refusal(*words, "--mask", photo, "--mask", photo)
    assert main([*words, "--box", "-5,0,48,48"]) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), expected)


def test_a_cluttered_photo_gets_a_warning(model):
    with pytest.warns(UserWarning, match="cut the object out"):
        model.reconstruct(np.random.default_rng(0).random((300, 400, 3)))


@pytest.mark.parametrize("suffix", [".ply", ".PLY", ".glb", ".obj", ".npy"])
def test_saved_shapes_read_back(model, pictures, tmp_path, suffix):
    shape, path = model.reconstruct(pictures[0]), tmp_path / "new" / f"shape{suffix}"
    shape.save(path)
    if suffix == ".npy":
        points = np.load(path)
    else:
        (cloud,) = trimesh.load_scene(path, process=False).dump()
        points = cloud.vertices
    np.testing.assert_allclose(points, shape.points, atol=1e-7)


def test_a_moved_run_predicts_from_the_command_line(run, model, pictures, tmp_path):
    copy, picture, out = (
        shutil.copytree(run, tmp_path / "run"),
        tmp_path / "a.png",
        tmp_path / "a.ply",
    )
    pictures[0].save(picture)
    out.write_text("old")
    assert main(["predict", str(copy), str(picture), "--out", str(out), "--overwrite"]) == 0
    np.testing.assert_array_equal(trimesh.load(out).vertices, model.reconstruct(picture).points)


def test_evaluation_scores_what_prediction_gives(run, model, records, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    assert main(["evaluate", str(copy), "--views=1,3"]) == 0
    report, printed = json.loads((copy / "eval" / "test.json").read_text()), capsys.readouterr().out
    assert report["protocol"]["split"] == "test" and not report["protocol"]["true_category"]
    for views, result in zip((1, 3), report["results"], strict=True):
        expected = [
            100 * reference_chamfer(model.reconstruct(r.views[:views]).points, r.points[:2048])
            for r in records
        ]
        np.testing.assert_allclose([o["chamfer"] for o in result["objects"]], expected, rtol=1e-4)
        assert f"Chamfer {result['mean_over_objects']['chamfer']:.2f} +/-" in printed
    first = report["results"][0]["objects"][0]
    prior = np.reshape(
        model.variables["priors"]["points"][model.categories.index(first["category"])], (-1, 3)
    )
    assert first["baselines"]["unchanged prior"] == pytest.approx(
        100 * reference_chamfer(prior, records[0].points[:2048])
    )
    assert Image.open(copy / "eval" / "test.png").height == 5 * 160  # a row for each count

    assert main(["evaluate", str(copy), "--true-category"]) == 0
    (told,) = json.loads((copy / "eval" / "test.json").read_text())["results"]
    assert all(o["predicted_category"] == o["category"] for o in told["objects"])


def test_point_scores_worked_by_hand():
    predicted, truth = np.array([[0, 0, 0], [0.11, 0, 0]]), np.array([[0.01, 0, 0]])
    assert point_scores(predicted, truth) == pytest.approx({"chamfer": 5.5 + 1, "f_score": 2 / 3})
    assert point_scores(predicted + 1, truth)["f_score"] == 0


def test_means_and_the_paired_interval():
    rows = [("a", 1, 3), ("a", 3, 4), ("b", 8, 14)]
    summary = summarise(
        [{"category": c, "chamfer": x, "f_score": 0, "baselines": {"p": p}} for c, x, p in rows]
    )
    assert (
        summary["mean_over_objects"]["chamfer"] == 4
        and summary["mean_over_categories"]["chamfer"] == 5
    )
    low, high = stats.ttest_rel([3, 4, 14], [1, 3, 8]).confidence_interval()
    assert summary["gains"]["p"] == pytest.approx({"mean": 3, "margin": (high - low) / 2})
