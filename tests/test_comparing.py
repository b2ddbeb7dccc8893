"""Intervals, comparisons, and the shapes of other programs."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
import trimesh
from scipy import stats
from support import reference_chamfer, succeed, write

import recon_jax
from recon_jax import markup
from recon_jax.data.dataset import Dataset
from recon_jax.evaluation.foreign import ShapeFolder
from recon_jax.evaluation.scoring import evaluate
from recon_jax.evaluation.summary import interval, summarise
from recon_jax.inference.shape import Shape
from recon_jax.training.run_folder import load_variables, save_variables


@pytest.fixture(scope="module")
def truths(data):
    dataset = Dataset(data)
    return {row.id: dataset.record(row) for row in dataset.rows("test")}


def scored(folder, data, *options, score="chamfer"):
    succeed("evaluate", "--shapes", folder, "--data", data, *options)
    (result,) = json.loads((folder / "eval" / "test.json").read_text())["results"]
    return np.array([each[score] for each in result["objects"]])


def clouds(folder, truths, change=lambda points: points):
    folder.mkdir(parents=True)
    for name, record in truths.items():
        np.save(folder / f"{name}.npy", change(record.points[256:]))
    return folder


def test_photos_of_one_shape_count_once_in_an_interval():
    values = [1.0, 4.0, 2.0, 9.0]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    photos = [
        {"id": (shape, n), "shape": shape, "category": "a", "chamfer": x, "baselines": {}}
        for shape, x in enumerate(values)
        for n in range(5)
    ]
    for found in (interval(values), summarise(photos)["categories"]["a"]["intervals"]["chamfer"]):
        assert found == pytest.approx({"mean": 4, "margin": (high - low) / 2})


@pytest.mark.parametrize(("name", "suffix"), [("run", ".ply"), ("voxel_run", ".binvox")])
def test_a_runs_own_files_score_as_the_run_does(name, suffix, stored, data, truths, tmp_path):
    model = recon_jax.load(run := stored(name))
    shapes = model.reconstruct_many(record.views[0] for record in truths.values())
    for id_, shape in zip(truths, shapes, strict=True):
        shape.save(tmp_path / "theirs" / "nested" / f"{id_.upper()}{suffix}")
    (own,) = evaluate(run, data)["results"]
    for score in ("chamfer", "iou" if name == "voxel_run" else "squared_chamfer"):
        found = scored(tmp_path / "theirs", data, "--frame=keep", score=score)
        np.testing.assert_allclose(found, [each[score] for each in own["objects"]], rtol=1e-4)


def test_other_frames_are_refused_until_they_are_explained(data, truths, tmp_path, refusal):
    expected = [100 * reference_chamfer(r.points[256:], r.points[:2048]) for r in truths.values()]
    np.testing.assert_allclose(scored(clouds(tmp_path / "a", truths), data), expected, rtol=1e-4)
    cad = clouds(tmp_path / "cad", truths, lambda p: 700 * p[:, [0, 2, 1]] * [1, -1, 1] + 40)
    assert "add --frame fit" in refusal("evaluate", "--shapes", cad, "--data", data)
    np.testing.assert_allclose(scored(cad, data, "--up=z", "--frame=fit"), expected, atol=0.6)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb"])
def test_a_cloud_is_read_from_any_format(suffix, truths, tmp_path):
    points = next(iter(truths.values())).points[:2048]
    file = write(tmp_path / f"a{suffix}", trimesh.PointCloud(points))
    np.testing.assert_allclose(ShapeFolder(tmp_path).read(file).points, points, atol=1e-6)


def test_meshes_and_probabilities(data, truths, tmp_path, refusal):
    for name, record in truths.items():
        Shape.from_voxels(record.voxels).save(tmp_path / "meshes" / f"{name}.stl")
        write(tmp_path / "grids" / f"{name}.npy", b"")
        np.save(tmp_path / "grids" / f"{name}.npy", 0.1 + 0.3 * record.voxels[None])
    assert scored(tmp_path / "meshes", data).max() < 6
    assert "add --threshold" in refusal("evaluate", "--shapes", tmp_path / "grids", "--data", data)
    assert (scored(tmp_path / "grids", data, "--threshold=0.3", score="iou") == 1).all()


def test_a_missing_double_or_bad_shape_is_named(data, truths, tmp_path, refusal):
    folder, name = clouds(tmp_path / "theirs", truths), list(truths)[1]
    words = "evaluate", "--shapes", folder, "--data", data
    double = write(folder / f"{name}.obj", trimesh.creation.box())
    assert f"'{name}' is both" in refusal(*words)
    double.unlink()
    for values, cause in (np.zeros((3, 9)), "its shape is"), (np.full((9, 3), np.nan), "finite"):
        np.save(folder / f"{name}.npy", values)
        assert f"{name}.npy cannot be scored" in (line := refusal(*words)) and cause in line
    (folder / f"{name}.npy").unlink()
    assert f"no shape for 1 of the test split's objects, such as '{name}'" in refusal(*words)
    assert "--cluttered is for a run" in refusal(*words, "--cluttered")
    assert not (folder / "eval").exists()


def test_compare_gives_scipys_paired_interval_in_each_format(data, truths, tmp_path, capsys):
    folders = [
        clouds(tmp_path / name, truths, lambda points, shift=shift: points + shift)
        for name, shift in (("base", 0), ("a_1 & b|c", 0.02), ("seed", 0.03))
    ]
    base, other, seed = (scored(folder, data) for folder in folders)
    entries = folders[0], folders[1], f"{folders[1]},{folders[2]}"
    succeed("compare", *entries, "--out", tmp_path / "table.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "table.csv").read_text())))
    first, *rest = (row for row in rows if row["score"] == "chamfer")
    assert float(first["mean"]) == pytest.approx(base.mean()) and not first["difference"]
    for row, own in zip(rest, (other, (other + seed) / 2), strict=True):
        low, high = stats.ttest_rel(own, base).confidence_interval()
        found = float(row["difference"]), float(row["difference_margin"])
        assert found == pytest.approx(((low + high) / 2, (high - low) / 2))
    capsys.readouterr()
    for kind, name, mark in ("markdown", r"a\_1 \& b\|c", "±"), ("latex", r"a\_1 \& b", r"$\pm$"):
        succeed("compare", *entries, "--format", kind)
        printed = capsys.readouterr().out
        assert name in printed and f"{found[0]:+.2f} {mark} {found[1]:.2f}" in printed


def test_runs_that_were_not_scored_alike_are_not_compared(stored, data, tmp_path, refusal):
    run = stored("run")
    other = shutil.copytree(run, tmp_path / "other")
    shutil.rmtree(other / "eval", ignore_errors=True)
    evaluate(run, data)
    assert "has not been scored" in refusal("compare", run, other)
    evaluate(other, data, true_category=True)
    assert "different choices of --true-category" in refusal("compare", run, other)
    weights = other / "weights.safetensors"
    save_variables(weights, load_variables(weights), origin="a later step")
    assert "has trained further" in refusal("compare", run, other)
    assert "two runs or more" in refusal("compare", run)


def test_a_name_stays_text_in_a_table():
    assert markup.csv_table([["=1+1", "@a", -1.5, "a,b"]]) == "'=1+1,'@a,-1.5,\"a,b\"\n"
    assert markup.markdown_text("<b>[x](y)\n*") == r"\<b\>\[x\](y) \*"
    assert markup.latex_text(r"\input{x}%$") == r"\textbackslash{}input\{x\}\%\$"
