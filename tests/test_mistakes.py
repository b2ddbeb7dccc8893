"""Each mistake gets one line, and changes nothing."""

import json
import shutil

import filelock
import pytest
import trimesh
from support import contents, train_words

from recon_jax.main import main


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--config=configs/ghost.py"], "configs/ghost.py does not exist"),
        (["--config=configs/ssmp.py:smal"], "no preset 'smal'; use default, small"),
        (["--config.data.labeled_fraction=0.2"], "did you mean config.data.labelled_fraction?"),
        (["--config.labelled_fraction", "0.2"], "did you mean config.data.labelled_fraction?"),
        (["--config.data.labelled_fraction=20"], "config.data.labelled_fraction is 20"),
        (["--config.data.labelled_fraction=0,2"], "config.data.labelled_fraction is (0, 2)"),
        (["--config.warmup.steps=many"], "config.warmup.steps is 'many'"),
        (["--config.warmup.learning_rate=nan"], "config.warmup.learning_rate"),
        (["--config.model.heads=3"], "heads must divide decoder_width"),
        (["--config.model.decoder=atention"], "use attention, mlp"),
        (["--config.encoder.name=ghost:Encoder"], "cannot be imported"),
        (["--config.encoder.name=dinov2_small"], "needs a multiple of 14"),
        (["--config.encoder.weights=/no/such/folder"], "is not on disk"),
        (["--data=ghost"], "ghost is not a folder"),
        (["--data=."], "is not a prepared dataset"),
        (["--epochs=3"], "unrecognized arguments: --epochs=3"),
    ],
)
def test_a_mistaken_training_command(words, cause, data, tmp_path, refusal):
    assert cause in refusal(*train_words(data, tmp_path / "run"), *words)
    assert not (tmp_path / "run").exists()


def test_a_preset_that_needs_data(tmp_path, refusal):
    assert "needs --data" in refusal(
        "--config=configs/ssmp.py:small", "--workdir", tmp_path / "run"
    )


def test_a_dataset_without_the_needed_shapes(run, tmp_path, refusal):
    trimesh.creation.box().export(tmp_path / "box.obj")
    (tmp_path / "manifest.csv").write_text("id,split\nbox,unlabelled")
    data = tmp_path / "data"
    assert (
        main(["prepare", "meshes", str(tmp_path), f"--out={data}", "--views=1", "--workers=1"]) == 0
    )
    assert "no shapes in its train split" in refusal(*train_words(data, tmp_path / "run"))
    assert "no shapes in its test split" in refusal("evaluate", run, "--data", data)
    assert not (tmp_path / "run").exists()


def test_a_damaged_or_newer_dataset(data, tmp_path, refusal):
    copy = shutil.copytree(data, tmp_path / "data")
    next(copy.glob("*train.array_record*")).write_bytes(b"cut short")
    assert "damaged or incomplete" in refusal(*train_words(copy, tmp_path / "run"))
    (copy / "recon_jax.json").write_text(json.dumps({"format_version": 99}))
    assert "upgrade recon_jax" in refusal(*train_words(copy, tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_a_workdir_that_holds_something_else(run, data, tmp_path, refusal):
    other = tmp_path / "other"
    assert (
        main(["prepare", "procedural", "--count=1", "--views=1", "--workers=1", f"--out={other}"])
        == 0
    )
    before = contents(run), contents(other)
    assert "config.seed is 0 there and 1 here" in refusal(*train_words(data, run, {"seed": 1}))
    assert "a run on different data" in refusal(*train_words(other, run))
    assert "not empty and is not a run" in refusal(*train_words(data, other))
    assert (contents(run), contents(other)) == before


def test_a_workdir_in_use(run, data, refusal):
    with filelock.FileLock(run / ".lock"):
        assert "another process is training" in refusal(*train_words(data, run))


def test_mistaken_predictions_and_evaluations(run, tmp_path, refusal):
    picture, out = run / "eval" / "validation.png", tmp_path / "shape.ply"
    assert "ghost does not exist" in refusal("predict", "ghost", picture, "--out", out)
    assert "has no run.json" in refusal("evaluate", tmp_path)
    assert "ghost.png does not exist" in refusal("predict", run, "ghost.png", "--out", out)
    assert "use .ply" in refusal("predict", run, picture, "--out", tmp_path / "shape.png")
    assert "use bed, bench" in refusal("predict", run, picture, "--out", out, "--category=boat")
    assert "from 1 to 3" in refusal("evaluate", run, "--views=1,8")
    assert not contents(tmp_path)
    out.write_text("mine")
    assert "add --overwrite" in refusal("predict", run, picture, "--out", out)
    assert out.read_text() == "mine"


def test_a_run_with_damaged_weights(run, tmp_path, refusal):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "weights.safetensors").write_bytes(b"cut short")
    assert "weights.safetensors is missing or damaged" in refusal("evaluate", copy)
