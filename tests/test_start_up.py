"""What has been traced or compiled once is not done again."""

import jax
import numpy as np
import pytest
from support import succeed, write
from workspace import photo

import recon_jax
from recon_jax.methods.realpoint3d.method import RealPoint3D
from recon_jax.training.run_folder import load_variables, save_variables


@pytest.fixture
def compilations():
    seen = []

    def note(event, seconds, **_):
        seen.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield seen
    jax.monitoring.unregister_event_duration_listener(note)


def test_new_picture_sizes_and_a_short_last_batch_compile_nothing(stored, compilations):
    model, picture = recon_jax.load(stored("guided_run")), photo(0, 30)
    model.reconstruct(picture)
    list(model.reconstruct_many([picture] * 16))
    assert compilations
    compilations.clear()
    model.reconstruct(picture.resize((301, 177)))
    assert len(list(model.reconstruct_many(picture.resize((90 + n, 99)) for n in range(19)))) == 19
    assert not compilations


def test_a_second_predict_traces_nothing_yet_follows_the_weights(stored, tmp_path, monkeypatch):
    run, picture = stored("guided_run"), write(tmp_path / "a.png", photo(0, 30))
    monkeypatch.setenv("RECON_JAX_CACHE", str(tmp_path / "cache"))

    def predicted():
        succeed("predict", run, picture, "--out", tmp_path / "a.npy", "--overwrite")
        return np.load(tmp_path / "a.npy")

    first = predicted()
    np.testing.assert_allclose(first, recon_jax.load(run).reconstruct(picture).points, atol=1e-6)
    for program in (tmp_path / "cache" / "traced").iterdir():
        program.write_bytes(program.read_bytes()[:99])
    np.testing.assert_array_equal(predicted(), first)

    weights = load_variables(run / "weights.safetensors")
    weights["params"]["generator"]["points"]["bias"] += 1
    save_variables(run / "weights.safetensors", weights, origin="changed")
    monkeypatch.setattr(RealPoint3D, "predict", lambda *_: pytest.fail("it was traced again"))
    np.testing.assert_allclose(predicted(), first + 1, atol=1e-6)
