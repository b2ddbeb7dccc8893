import jax
import numpy as np
import pytest
import safetensors.numpy
from scipy.special import softmax
from support import pairwise

from data_prep.errors import UserError
from recon_jax.nn import layers
from recon_jax.nn.encoders import EncoderSettings
from recon_jax.nn.point_transformer import PointTransformer


@pytest.mark.parametrize("side", [7, 8])
def test_both_max_pools_agree_with_their_gradients(side):
    x = np.random.default_rng(0).normal(size=(2, side, side, 3)).astype(np.float32)
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-np.inf)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).max((4, 5))[
        :, ::2, ::2
    ]
    gradients = []
    for pool in (layers.max_pool_by_slices, layers.max_pool_by_window):
        pooled, pull_back = jax.vjp(pool, x)
        np.testing.assert_array_equal(pooled, expected)
        gradients += pull_back(expected)
    np.testing.assert_allclose(*gradients, rtol=1e-6)


def test_point_transformer_matches_float64():
    rng = np.random.default_rng(0)
    features, positions = rng.normal(size=(20, 5)), rng.normal(size=(20, 3))
    neighbours = pairwise(positions, positions).argsort()[:, :4]
    inputs = features[None], positions[None], neighbours[None]
    variables = jax.jit(PointTransformer(16).init)(jax.random.key(0), *inputs)
    p = jax.tree.map(np.float64, variables["params"])

    def linear(name, x):
        return x @ p[name]["kernel"] + p[name].get("bias", 0)

    x = linear("input", features)
    y = np.maximum((x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5), 0)
    offsets = positions[:, None] - positions[neighbours]
    geometry = np.maximum(linear("offset", offsets / np.sqrt(np.mean(offsets**2))), 0)
    relation = (
        linear("query", y)[:, None] - linear("key", y[neighbours]) + linear("offset_key", geometry)
    )
    weights = np.tile(softmax(linear("score", np.maximum(relation, 0)), axis=1), 2)
    mixed = (weights * (linear("value", y[neighbours]) + geometry @ p["offset_value"])).sum(axis=1)
    with jax.default_matmul_precision("highest"):
        found = jax.jit(PointTransformer(16).apply)(variables, *inputs)[0]
    np.testing.assert_allclose(found, x + linear("output", mixed), atol=1e-5)


def test_batch_norm_worked_by_hand():
    x = np.array([[1.0], [3.0], [5.0], [7.0]])
    variables = layers.BatchNorm(False).init(jax.random.key(0), x)
    variables["params"] = {"scale": np.array([2.0]), "bias": np.array([1.0])}
    found, changed = layers.BatchNorm(True).apply(variables, x, mutable="batch_stats")
    np.testing.assert_allclose(found, 2 * (x - 4) / 5**0.5 + 1, atol=1e-5)
    mean, variance = 0.1 * 4, 0.9 + 0.1 * 20 / 3
    np.testing.assert_allclose(
        layers.BatchNorm(False).apply(variables | changed, x),
        2 * (x - mean) / variance**0.5 + 1,
        1e-5,
    )


def test_weights_load_from_a_folder_in_pytorchs_layout(tmp_path):
    rng = np.random.default_rng(0)
    tensors = {
        f"BatchNorm_0.{n}": rng.random(8) for n in ("weight", "bias", "running_mean", "running_var")
    }
    tensors["Conv_0.weight"] = rng.random((8, 3, 8, 8))
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    loaded = EncoderSettings(
        name="parts:Encoder", weights=str(tmp_path), frozen=True
    ).starting_variables(16, 0)
    assert loaded["params"]["Conv_0"]["kernel"][1, 2, 0, 5] == np.float32(
        tensors["Conv_0.weight"][5, 0, 1, 2]
    )
    np.testing.assert_allclose(
        loaded["batch_stats"]["BatchNorm_0"]["var"], tensors["BatchNorm_0.running_var"]
    )
    with pytest.raises(UserError, match=r"has no '.*' that fits config\.encoder\.name"):
        EncoderSettings(name="resnet18", weights=str(tmp_path), frozen=True).starting_variables(
            16, 0
        )
