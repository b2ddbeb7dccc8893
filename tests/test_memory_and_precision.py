"""bfloat16, rematerialising and accumulation leave the results as they are."""

import json

import jax
import numpy as np
import pytest
from support import TINY, TINY_GUIDED, guided_words, train_words

from data_prep.errors import UserError
from recon_jax.config import load_config
from recon_jax.methods import build_method, checked_settings, compute
from recon_jax.methods.base import Loss, TrainStage
from recon_jax.training import step
from recon_jax.training.run_folder import RunFolder
from recon_jax.training.step import Stepper

NETWORKS = {
    "ssmp": TINY | {"encoder.name": "tiny_resnet", "prior.sheets": 8},
    "realpoint3d": TINY_GUIDED,
}


def loss_and_gradient(name, changes, variables=None):
    """With the variables, which are drawn if none are given."""
    rng = np.random.default_rng(0)
    settings = load_config(f"configs/{name}.py", NETWORKS[name] | changes)
    method, size = build_method(settings, ("a", "b")), settings.pictures.size
    clouds = rng.random((3, 4, 1024, 3), np.float32) - 0.5
    batch = {"pictures": rng.standard_normal((4, 1, size, size, 3), np.float32)}
    batch |= {"points": clouds[0], "retrieved": clouds[1], "category": np.array([0, 1, 1, 0])}
    priors = {"points": clouds[2].reshape(2, 8, 256, 3)}
    priors["neighbours"] = rng.integers(256, size=(2, 8, 256, 2))
    variables = variables or method.new_network(
        {"encoder": method.starting_encoder(), "priors": priors}
    )

    def total(params):
        loss = method.loss(variables | {"params": params}, batch, jax.random.key(0))
        return loss.total, loss.updates

    traced = jax.jit(jax.value_and_grad(total, has_aux=True)).trace(variables["params"])
    (value, updates), gradient = traced.lower().compile()(variables["params"])
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves((value, updates, gradient)))
    flat = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)])
    return variables, float(value), flat, str(traced.jaxpr)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_rematerialising_and_bfloat16_keep_the_loss_and_its_gradient(name):
    variables, value, gradient, plain = loss_and_gradient(name, {"model.precision": "float32"})
    changes = {"model.precision": "float32", "model.rematerialise": True}
    _, same_value, same, again = loss_and_gradient(name, changes, variables)
    assert again.count("dot_general") > plain.count("dot_general") and "bf16" not in plain
    assert same_value == pytest.approx(value, rel=1e-5)
    assert np.linalg.norm(same - gradient) < 1e-3 * np.linalg.norm(gradient)
    _, near_value, near, half = loss_and_gradient(name, {"model.precision": "bfloat16"}, variables)
    assert "bf16" in half and near_value == pytest.approx(value, rel=5e-3)
    assert near @ gradient > 0.98 * np.linalg.norm(near) * np.linalg.norm(gradient)


@pytest.mark.parametrize(
    ("platform", "kind", "capability", "dtype", "cudnn"),
    [
        ("cpu", "cpu", "", "float32", False),
        ("gpu", "Tesla T4", "7.5", "float32", False),
        ("gpu", "NVIDIA H100", "9.0", "bfloat16", True),
        ("gpu", "NVIDIA B200", "10.0", "bfloat16", True),
        ("tpu", "TPU v5 lite", "", "bfloat16", False),
    ],
)
def test_the_default_precision_suits_the_device(
    platform, kind, capability, dtype, cudnn, monkeypatch
):
    device = type("Device", (), {"platform": platform, "device_kind": kind})()
    if capability:
        device.compute_capability = capability
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert load_config("configs/ssmp.py").model.dtype == dtype
    assert compute.has_cudnn_attention() == cudnn
    assert compute.ComputeSettings().dtype == "float32"  # as in a run from before the setting


def test_accumulation_worked_by_hand():
    """The loss is the mean of w · x, and the statistic counts the parts that it has seen."""

    def loss(variables, batch, key):
        seen = {"batch_stats": {"parts": variables["batch_stats"]["parts"] + 1}}
        return Loss((variables["params"]["w"] * batch["x"]).mean(), {"top": batch["x"].max()}, seen)

    recipe = load_config("configs/ssmp.py", {"warmup.accumulation": 2}).warmup
    stepper = Stepper(TrainStage("toy", recipe, None, loss, "shapes"), None, 0, 100)
    state = stepper.start({"params": {"w": 2.0}, "batch_stats": {"parts": 0.0}})
    state, metrics = stepper(state, {"x": np.array([1.0, 2.0, 3.0, 6.0])})
    assert (metrics["loss"], metrics["gradient_norm"], metrics["top"]) == (6, 3, (3 + 6) / 2)
    assert state.step == 1 and state.variables["batch_stats"]["parts"] == 2


def test_a_batch_that_does_not_divide_is_refused_before_any_work(data, tmp_path, refusal):
    line = refusal(*train_words(data, tmp_path / "run", {"teacher.accumulation": 3}))
    assert "teacher.batch_size is 4, which does not divide among 3 accumulated parts" in line
    assert line.endswith("use 3 or 6") and not (tmp_path / "run").exists()


def test_a_run_resumes_with_other_memory_settings_but_no_other_batch(stored):
    folder = RunFolder(stored("guided_run"))
    config = json.loads((folder.path / "run.json").read_text())["config"]

    def settings(**sections):
        own = {name: config[name] | values for name, values in sections.items()}
        return checked_settings(config | own).model_dump(mode="json")

    folder.check_fits(settings(train={"accumulation": 2}, model={"rematerialise": True}))
    folder.check_fits(settings(model={"precision": "auto"}))
    with pytest.raises(UserError, match=r"train\.batch_size is \d+ there and 64 here"):
        folder.check_fits(settings(train={"batch_size": 64}))


@pytest.mark.slow
def test_a_step_too_large_for_the_device_names_the_remedy(data, tmp_path, refusal, monkeypatch):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(step.Stepper, "compiled", exhausted)
    line = refusal(*guided_words(data, tmp_path, {"model.variant": "v1"}))
    assert "resume with --config.train.accumulation=2" in line
