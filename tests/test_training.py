import json
import shutil
import types

import jax
import numpy as np
import pytest
from support import (
    TINY,
    contents,
    final_checkpoint,
    run_program,
    scalars,
    start_program,
    train_words,
)

import recon_jax
from recon_jax.config import load_config
from recon_jax.methods.base import Loss, TrainStage
from recon_jax.training import teacher
from recon_jax.training.optimiser import learning_rate, optimiser
from recon_jax.training.run_folder import load_metadata, load_variables
from recon_jax.training.step import Stepper
from recon_jax.training.validation import keep_if_best

PAPER = load_config("configs/ssmp.py:shapenet")


def test_a_run_says_what_it_uses_and_learns(run):
    lines = (run.parent / "output.txt").read_text().splitlines()
    assert [line.split(":")[0] for line in lines[:4]] == ["Preset", "Data", "Devices", "Run"]
    assert "24 labelled objects in 8 categories, 8 unlabelled" in lines[1]
    assert any(line.endswith(" left") for line in lines)
    for stage in ("autoencoder", "warmup"):
        losses = list(scalars(run, stage, "loss").values())
        assert len(losses) == TINY[f"{stage}.steps"] and np.mean(losses[-5:]) < np.mean(losses[:5])


def test_the_best_weights_are_kept_and_the_teacher_stage_starts_from_them(run):
    warmup = list(scalars(run, "warmup", "validation").values())
    guided = [
        s
        for tag in ("validation", "validation_of_teacher")
        for s in scalars(run, "teacher", tag).values()
    ]
    kept = float(load_metadata(run / "weights.safetensors")["validation"])
    assert len(warmup) == len(guided) == 6 and kept == pytest.approx(min(warmup + guided))
    assert guided[3] == pytest.approx(min(warmup), rel=0.05)
    (result,) = json.loads((run / "eval" / "validation.json").read_text())["results"]
    assert result["mean_over_objects"]["chamfer"] == pytest.approx(kept, rel=1e-4)


def test_worse_weights_do_not_replace_better_ones(tmp_path):
    path = tmp_path / "weights.safetensors"
    kept = [keep_if_best(path, {"w": np.array([score])}, score, "") for score in (3.0, 2.0, 2.5)]
    assert kept == [True, True, False] and load_variables(path)["w"] == 2


@pytest.mark.slow
def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(data, tmp_path):
    # This much decay multiplies the weights at every step, until they overflow.
    changes = {"warmup.weight_decay": 2e3, "warmup.learning_rate": 3e-3, "warmup.checkpoints": 30}
    process = start_program(train_words(data, tmp_path, changes))
    output, _ = process.communicate()
    assert process.returncode == 1 and "Traceback" not in output
    assert "lower --config.warmup.learning_rate" in output.splitlines()[-1]
    step, state = final_checkpoint(tmp_path, "warmup")
    assert 0 < step < 60 and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
    assert np.isfinite(recon_jax.load(tmp_path).reconstruct(np.eye(16)).points).all()


def test_a_finished_run_is_left_as_it_is(run, data, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    shutil.copytree(data, tmp_path / "moved")
    before = contents(tmp_path / "run" / "stages")
    assert "already finished" in run_program(train_words(tmp_path / "moved", tmp_path / "run"))
    assert contents(tmp_path / "run" / "stages") == before


@pytest.mark.slow
def test_a_frozen_encoder_trains_on_a_few_meshes_without_validation(tmp_path):
    run_program(
        [
            "prepare",
            "procedural",
            "--count=2",
            "--views=1",
            "--workers=1",
            "--out",
            tmp_path / "data",
        ]
    )
    changes = {"encoder.frozen": True, "model.deformer": "none", "model.decoder": "mlp"}
    output = run_program(train_words(tmp_path / "data", tmp_path / "run", changes))
    assert "last weights are kept" in output and "Kept the weights of teacher step 12" in output
    shutil.rmtree(tmp_path / "data")
    assert np.isfinite(recon_jax.load(tmp_path / "run").reconstruct(np.eye(16)).points).all()


def test_the_papers_rates_halve_every_ten_epochs_down_to_a_floor():
    rate = learning_rate(PAPER.warmup, objects=320)
    assert [rate(step) for step in (0, 99, 100, 250, 3999)] == pytest.approx(
        [1e-3, 1e-3, 5e-4, 2.5e-4, 5e-5]
    )
    assert PAPER.warmup.total_steps(321) == 400 * 11


def test_muon_evens_out_a_kernels_directions_and_leaves_vectors_to_adam():
    recipe = PAPER.warmup.model_copy(update={"optimiser": "muon", "weight_decay": 0})
    rng, muon = np.random.default_rng(0), optimiser(recipe, lambda step: 1.0)
    uneven = rng.normal(size=(2, 2, 16, 8)) * np.arange(1, 9)
    gradients = jax.device_put({"kernel": uneven, "bias": rng.normal(size=8)})
    changes, _ = muon.update(gradients, muon.init(gradients), gradients)
    sizes = np.linalg.svd(changes["kernel"].reshape(64, 8), compute_uv=False) / (0.2 * 8)
    assert 0.6 < sizes.min() <= sizes.max() < 1.25 and np.vdot(changes["kernel"], uneven) < 0
    steps = changes["bias"] * np.sign(gradients["bias"])
    assert steps.max() < 0 and np.ptp(steps) < 1e-4


def test_the_ema_rate_falls_along_a_cosine():
    rates = [teacher.ema_rate(PAPER.teacher, step, 1000) for step in (0, 500, 1000)]
    assert rates == pytest.approx([4e-4, 2e-4, 0], abs=1e-9)
    assert teacher.ema_rate(load_config("configs/ssmp.py:small").teacher, 0, 500) == pytest.approx(
        1 / 50
    )


@pytest.mark.parametrize("ema_rate", [0.25, 0])
def test_a_guided_step_of_a_toy_method_worked_by_hand(ema_rate):
    """The model is y = wx with a squared loss, which shows that guidance knows no paper."""
    guidance = types.SimpleNamespace(
        label=lambda v, x, key: (x, v["params"]["w"] * x),
        encode=lambda v, x, key: x,
        distance=lambda v, code, target: ((v["params"]["w"] * code - target) ** 2)[:, 0],
    )
    augmenter = types.SimpleNamespace(
        labelled=lambda key, x: x, unlabelled=lambda key, x: (x, np.stack([x + 1, x + 2]))
    )
    changes = {"ema_rate": ema_rate, "feature_dropout": 0, "learning_rate": 0.1, "weight_decay": 0}
    stage = TrainStage(
        "toy",
        PAPER.teacher.model_copy(update=changes),
        None,
        lambda v, batch, key: Loss(v["params"]["w"] ** 2, {}, {"batch_stats": {"mean": 4.0}}),
        guidance=guidance,
    )
    stepper = Stepper(stage, augmenter, 0, 100)
    state = stepper.start({"params": {"w": 1.0}, "batch_stats": {"mean": 0.0}})
    state = state._replace(variables=state.variables | {"params": {"w": 2.0}})
    state, metrics = stepper(state, {"pictures": None, "unlabelled": np.ones((2, 1))})
    assert metrics["loss"] == pytest.approx((4 + 0.25 * (3**2 + 5**2) + 0.5 * 1**2) / 2)
    assert state.variables["params"]["w"] == pytest.approx(1.9, rel=1e-5)
    assert state.teacher["params"]["w"] == pytest.approx(1 + ema_rate * 0.9, rel=1e-5)
    assert state.teacher["batch_stats"]["mean"] == pytest.approx(ema_rate * 4)
