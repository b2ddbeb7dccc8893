"""Shifted-window attention and the 3D convolutions, against masked and looped references."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import references

from data_prep.errors import UserError
from recon_jax.nn import volumes
from recon_jax.nn.encoders import EncoderSettings
from recon_jax.nn.swin import SwinBlock
from recon_jax.nn.windows import fold, unfold
from recon_jax.ops._short_attention import attention_by_example, whole_attention


@pytest.mark.parametrize(
    ("axes", "side", "window", "shifted"),
    [
        (2, 14, 7, False),
        (2, 14, 7, True),
        (2, 10, 4, True),
        (2, 5, 7, True),
        (3, 8, 4, False),
        (3, 8, 4, True),
        (3, 4, 4, True),
        (3, 5, 2, True),
    ],
)
def test_a_swin_block_is_attention_masked_to_its_windows(axes, side, window, shifted):
    x = np.random.default_rng(side).normal(size=(2, *[side] * axes, 6)).astype(np.float32)
    module = SwinBlock(2, window=window, shifted=shifted)
    params = references.random_params(module, x)
    found = jax.jit(module.apply)({"params": params}, x)

    places = references.places(*[side] * axes)
    shift = window // 2 if shifted and side > window else 0
    offsets = (places[:, None] - places + window - 1).transpose(2, 0, 1)
    rows = np.ravel_multi_index(offsets, [2 * window - 1] * axes, mode="clip")
    bias = params["attention.self.relative_position_bias_table"][rows].transpose(2, 0, 1)
    meets = references.same((places - shift) // window)
    for grid, result in zip(x, found, strict=True):
        expected = references.block(params, grid.reshape(-1, 6), 2, meets, bias)
        np.testing.assert_allclose(result.reshape(-1, 6), expected, atol=1e-4)


@pytest.mark.parametrize("attention", [whole_attention, attention_by_example])
def test_biased_attention_and_its_gradient_on_every_platform(attention):
    rng = np.random.default_rng(0)
    queries, keys, values = (rng.normal(size=(3, 2, n, 2, 4)) for n in (5, 7, 7))
    inputs, weights = (
        [queries, keys, values, rng.normal(size=(2, 2, 5, 7))],
        rng.random(queries.shape),
    )

    def reference(q, k, v, bias):
        results = [
            references.attend(2, *(x[b, w].reshape(-1, 8) for x in (q, k, v)), bias[w])
            for b, w in np.ndindex(3, 2)
        ]
        return np.vdot(results, weights)

    value, gradients = jax.jit(jax.value_and_grad(lambda x: (attention(*x) * weights).sum()))(
        inputs
    )
    assert value == pytest.approx(reference(*inputs), rel=1e-5)
    for index, gradient in enumerate(gradients):
        step = 1e-5 * rng.normal(size=gradient.shape)
        moved = [x + step if index == other else x for other, x in enumerate(inputs)]
        assert np.vdot(gradient, step) == pytest.approx(
            reference(*moved) - reference(*inputs), 1e-3
        )


@pytest.mark.parametrize("convolve", [volumes.convolve_natively, volumes.convolve_by_slices])
@pytest.mark.parametrize("channels", [3, 65])
def test_the_3d_convolution_on_every_platform(convolve, channels):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, 3, 4, 5, channels)), rng.normal(size=(3, 3, 3, channels, 2))
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (1, 1), (0, 0)])
    expected = sum(
        padded[:, i : i + 3, j : j + 4, k : k + 5] @ kernel[i, j, k]
        for i, j, k in np.ndindex(3, 3, 3)
    )
    np.testing.assert_allclose(jax.jit(convolve)(x, kernel), expected, atol=2e-4)


def test_upsampling_is_a_transposed_convolution():
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, 2, 3, 4, 5)), rng.normal(size=(4, 4, 4, 5, 3))
    spread = np.zeros((2, 6, 8, 10, 3))
    for i, j, k in np.ndindex(2, 3, 4):
        stamp = np.einsum("bc,xyzcd->bxyzd", x[:, i, j, k], kernel)
        spread[:, 2 * i : 2 * i + 4, 2 * j : 2 * j + 4, 2 * k : 2 * k + 4] += stamp
    corners = np.array(list(itertools.product(range(2), repeat=3)))
    taps = np.block([[kernel[*(p + 2 * (1 - a))] for p in corners] for a in corners])
    found = volumes.Upsample3D(3).apply({"params": {"taps": taps}}, jnp.asarray(x))
    np.testing.assert_allclose(found, spread[:, 1:-1, 1:-1, 1:-1], atol=1e-4)


def test_folding_moves_each_cell_of_eight_into_the_channels():
    x = np.random.default_rng(0).random((2, 4, 6, 2, 3))
    np.testing.assert_array_equal(fold(x)[1, 1, 2, 0], x[1, 2:4, 4:6].ravel())
    np.testing.assert_array_equal(unfold(fold(x)), x)


def test_the_swin_encoders_sizes():
    def tokens(name, size):
        return EncoderSettings(name=name, weights="", frozen=False).token_shape(size)

    assert tokens("swin_tiny", 224) == (49, 768) and tokens("swin_base_6", 128) == (64, 512)
    with pytest.raises(UserError, match="multiple of 32"):
        tokens("swin_tiny", 137)
