import shutil

import jax
import numpy as np
import pytest
from support import TINY, assert_trees_equal, succeed, train_words

import recon_jax
from recon_jax.config import load_config
from recon_jax.inference.export import export
from recon_jax.methods import build_method
from recon_jax.training.run_folder import load_variables
from recon_jax.training.warm_start import read_start, warmed


def test_parameters_follow_their_names_and_categories_their_own(run, model, capsys):
    changes = {"warm_start": str(run), "model.feed_forward_width": 12, "seed": 1}
    method = build_method(load_config("configs/ssmp.py", TINY | changes), ("boat", "sofa", "bed"))
    start, encoder = read_start(method, method.starting_encoder())
    priors = {name: values[:3] + 1 for name, values in model.variables["priors"].items()}
    fresh = method.new_network({"encoder": encoder, "priors": priors})
    found, lent = warmed(method, fresh, start), model.variables
    for part in ("encoder", "code", "stage_0"):
        assert_trees_equal(found["params"][part], lent["params"][part])
    assert_trees_equal((found["batch_stats"], found["priors"]), (lent["batch_stats"], priors))
    own, new, old = (v["params"]["classifier"]["layers_1"]["kernel"] for v in (found, fresh, lent))
    columns = new[:, 0], *(old[:, model.categories.index(name)] for name in ("sofa", "bed"))
    np.testing.assert_array_equal(own, np.stack(columns, axis=1))
    printed = capsys.readouterr().out
    assert "New categories: boat" in printed and "Started afresh: params/decoder/" in printed


@pytest.mark.parametrize("name", ["voxel_run", "guided_run"])
def test_the_other_methods_take_every_parameter(name, stored):
    model = recon_jax.load(run := stored(name))
    method = build_method(model.settings.model_copy(update={"warm_start": str(run)}), ("boat",))
    start, _ = read_start(method, load_variables(run / "encoder.safetensors"))
    found = warmed(method, jax.tree.map(np.zeros_like, model.variables), start)
    assert_trees_equal(found["params"], model.variables["params"])
    assert not np.any(found.get("mean_shapes", {}).get("grids"))


def test_a_start_of_another_method_or_none_is_refused(stored, data, tmp_path, refusal):
    words = train_words(data, tmp_path / "new")
    assert "is a wga_swin model" in refusal(*words, "--warm-start", stored("voxel_run"))
    assert "ghost does not exist" in refusal(*words, "--warm-start", "ghost")
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_fine_tuning_begins_where_the_export_ended_and_resumes_without_it(
    run, model, data, tmp_path, capsys
):
    export(run, tmp_path / "model", [])
    changes = {"data.category": "chair", "warmup.steps": 1, "teacher.steps": 0}
    changes |= {"warmup.learning_rate": 1e-9, "warmup.final_learning_rate": 0}
    changes |= {"encoder.frozen": True}
    words = *train_words(data, tmp_path / "new", changes), "--warm-start", tmp_path / "model"
    succeed(*words)
    tuned = recon_jax.load(tmp_path / "new")
    assert tuned.categories == ("chair",) and "Warm start: " in capsys.readouterr().out
    code, lent = (each.variables["params"]["code"]["kernel"] for each in (tuned, model))
    np.testing.assert_allclose(code, lent, atol=1e-6)
    assert_trees_equal(tuned.front_end.variables["params"], model.variables["params"]["encoder"])

    for folder in (tmp_path / "model", tmp_path / "new" / "checkpoints" / "warmup"):
        shutil.rmtree(folder)
    for file in ("stages/warmup", "weights"):
        (tmp_path / "new" / f"{file}.safetensors").unlink()
    succeed(*words)
    assert_trees_equal(load_variables(tmp_path / "new" / "weights.safetensors"), tuned.variables)
