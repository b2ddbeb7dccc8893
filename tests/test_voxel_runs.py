"""Training, scoring and predicting with WGA-SWIN, as a user does."""

import io
import json
import shutil

import jax
import numpy as np
import pytest
import trimesh
from PIL import Image
from support import assert_trees_equal, run_program, start_program, voxel_words

from data_prep.errors import UserError
from recon_jax.main import main
from recon_jax.methods.wga_swin.method import WGASwin
from recon_jax.training.run_folder import load_metadata, load_variables, save_variables


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("voxels") / "run"
    run_program(voxel_words(data, folder))
    return folder


@pytest.fixture
def files(records, tmp_path):
    """Three views of one object, in different sizes and formats."""
    paths = [tmp_path / name for name in ("a.png", "b.webp", "c.tiff")]
    for path, view, side in zip(paths, records[0].views, (48, 300, 131), strict=True):
        Image.open(io.BytesIO(view)).resize((side, side)).crop((0, 0, side + 9, side)).save(path)
    return paths


def test_the_weights_with_the_best_validation_iou_are_kept(run):
    kept = float(load_metadata(run / "weights.safetensors")["validation"])
    one, three = json.loads((run / "eval" / "validation.json").read_text())["results"]
    assert (one["views"], three["views"]) == (1, 3)
    assert three["mean_over_objects"]["iou"] == pytest.approx(1 - kept / 100, abs=1e-3)


def test_any_number_of_views_in_any_order(model, files):
    shape = model.reconstruct(files)
    assert shape.voxels.shape == (32, 32, 32) and shape.voxels.dtype == bool
    assert shape.points.shape == (2048, 3) and shape.category is None
    again = model.reconstruct([files[2], files[0], files[1]])
    assert_trees_equal((again.voxels, again.points), (shape.voxels, shape.points))
    assert not np.array_equal(model.reconstruct(files[:1] * 3).voxels, shape.voxels)
    assert not model.reconstruct(files * 8).is_empty
    for views in ([], files * 8 + files[:1]):
        with pytest.raises(UserError, match=f"got {len(views)} pictures; give from 1 to 24"):
            model.reconstruct(views)


def test_the_command_line_writes_a_closed_mesh(run, model, files, tmp_path, capsys):
    assert main(["predict", str(run), *map(str, files), f"--out={tmp_path}/shape.obj"]) == 0
    assert f"{model.reconstruct(files).voxels.sum():,} full cells" in capsys.readouterr().out
    assert trimesh.load(tmp_path / "shape.obj").is_volume


def test_evaluation_scores_what_prediction_gives_and_encodes_each_view_once(
    run, model, records, tmp_path, capsys, monkeypatch
):
    copy, encoded, encode = shutil.copytree(run, tmp_path / "run"), [], WGASwin.encode_views

    def counting(method, variables, pictures):
        jax.debug.callback(lambda x: encoded.append(x.shape[:2]), pictures)
        return encode(method, variables, pictures)

    with monkeypatch.context() as patch:
        patch.setattr(WGASwin, "encode_views", counting)
        assert main(["evaluate", str(copy), "--views=1,3"]) == 0
    jax.effects_barrier()
    assert encoded == [(5, 3), (5, 3)]  # 8 objects, padded to two chunks
    report, printed = json.loads((copy / "eval" / "test.json").read_text()), capsys.readouterr().out
    tables = printed.partition("IoU from")[0]
    rows = {line.split()[0]: line.split()[1:] for line in tables.splitlines() if line}
    assert report["protocol"]["threshold"] == model.settings.model.threshold
    for column, result in enumerate(report["results"]):
        grids = [(model.reconstruct(r.views[: result["views"]]).voxels, r.voxels) for r in records]
        expected = [(a & b).sum() / (a | b).sum() for a, b in grids]
        np.testing.assert_allclose([o["iou"] for o in result["objects"]], expected, atol=1e-3)
        means = result["mean_over_objects"]
        assert rows["IoU"][column] == f"{means['iou']:.4f}"
        assert rows["F-Score@1%"][column] == f"{means['surface_f_score']:.4f}"
        gain = means["iou"] - means["baselines"]["mean shape"]
        assert result["gains"]["mean shape"]["mean"] == pytest.approx(gain)
    assert rows["empty"] == ["0", "0"]


def test_a_model_that_fills_no_cell_says_so(run, files, tmp_path, refusal, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    variables = load_variables(copy / "weights.safetensors")
    variables["params"]["decoder"]["logits"]["bias"] -= 1e4
    save_variables(copy / "weights.safetensors", variables, origin="a test")
    assert "is empty" in refusal("predict", copy, files[0], "--out", tmp_path / "shape.ply")
    assert not (tmp_path / "shape.ply").exists()
    assert main(["evaluate", str(copy)]) == 0
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["IoU", "0.0000"] in printed and ["empty", "8"] in printed


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.views": 4}, "config.data.views is 4, but 'chair_00000' in"),
        ({"data.views": 0}, "config.data.views is 0"),
        ({"model.groups": 10}, "groups must be a square number"),
        ({"model.groups": 49}, "a grid of 4×4 tokens; choose at most 16"),
        ({"model.heads": 3}, "must divide width"),
        ({"decoder.heads": (1, 1, 3, 1)}, "heads must divide the widths"),
        ({"decoder.widths": (8, 4)}, "config.decoder.widths"),
    ],
)
def test_a_mistaken_setting(changes, cause, data, tmp_path, refusal):
    assert cause in refusal(*voxel_words(data, tmp_path / "run", changes))
    assert not (tmp_path / "run").exists()


def test_mistaken_predictions_and_evaluations(run, files, tmp_path, refusal):
    out = f"--out={tmp_path}/shape.ply"
    assert "required: images" in refusal("predict", run, out)
    assert "from 1 to 24" in refusal("predict", run, *files * 9, out)
    assert "takes no category" in refusal("predict", run, *files, out, "--category=chair")
    assert "takes no category" in refusal("evaluate", run, "--true-category")
    assert "from 1 to 3" in refusal("evaluate", run, "--views=1,2,3,4,5,8,12,16,20")


@pytest.mark.slow
def test_a_killed_run_ends_with_the_same_weights(run, data, tmp_path):
    with start_program(voxel_words(data, tmp_path)) as process:
        assert any(line.startswith("train 40/") for line in process.stdout)
        process.kill()
    assert "train: resuming from step" in run_program(voxel_words(data, tmp_path))
    assert_trees_equal(*(load_variables(f / "weights.safetensors") for f in (run, tmp_path)))
