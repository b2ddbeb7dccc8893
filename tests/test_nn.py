import jax
import numpy as np
import pytest
import safetensors.numpy
from scipy.special import softmax
from support import pairwise

from data_prep.errors import UserError
from recon_jax.nn import layers, products, resnet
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


@pytest.mark.parametrize("widths", [(300, 20), (20, 300)])
def test_a_large_products_gradients_match_float64(widths):
    rng = np.random.default_rng(0)
    x, matrix, change = (
        rng.normal(size=s) for s in ((2, 70, widths[0]), widths, (2, 70, widths[1]))
    )
    d_x, d_matrix = jax.vjp(products.times, x, matrix)[1](np.float32(change))
    np.testing.assert_allclose(d_x, change @ matrix.T, atol=1e-4)
    np.testing.assert_allclose(d_matrix, np.einsum("bnc,bnf->cf", x, change), atol=1e-4)


@pytest.mark.parametrize(
    ("batch", "side", "stride", "pads"), [(6, 15, 1, (1, 1)), (3, 58, 2, (0, 1))]
)
def test_a_large_convolutions_gradients_match_xlas_own(batch, side, stride, pads):
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.standard_normal(s, np.float32) for s in ((batch, side, side, 96), (3, 3, 96, 90))
    )

    def gradients(convolve):
        return jax.grad(lambda *both: jax.numpy.sin(convolve(*both) / 30).sum(), (0, 1))

    ours = gradients(lambda *both: products.convolution(*both, stride, [pads] * 2))
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
    own = gradients(lambda *b: jax.lax.conv_general_dilated(*b, [stride] * 2, [pads] * 2, **layout))
    assert "scan" in str(jax.make_jaxpr(ours)(x, kernel))  # it is large enough for our own form
    for found, expected in zip(jax.jit(ours)(x, kernel), jax.jit(own)(x, kernel), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_resnet_with_folded_norms_gives_the_same_tokens():
    rng, net = np.random.default_rng(0), resnet.ResNet((1, 1, 1, 1), width=4, bottleneck=True)
    pictures = rng.standard_normal((2, 64, 64, 3), np.float32)
    shapes = jax.eval_shape(net.init, jax.random.key(0), pictures)
    own = jax.tree.map(lambda s: rng.uniform(-0.5, 1, s.shape).astype(np.float32), shapes)
    own["batch_stats"] = jax.tree.map(np.abs, own["batch_stats"])
    folded = resnet.with_folded_norms({kind: {"encoder": each} for kind, each in own.items()})
    assert not folded["params"] and not folded["batch_stats"]
    found = jax.jit(net.apply)({"folded": folded["folded"]["encoder"]}, pictures)
    np.testing.assert_allclose(found, jax.jit(net.apply)(own, pictures), rtol=1e-4)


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
