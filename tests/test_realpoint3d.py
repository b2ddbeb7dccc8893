"""RealPoint3D's layers, networks, loss and protocols."""

import itertools

import jax
import numpy as np
import pytest
from flax import traverse_util
from scipy.signal import correlate
from support import TINY_GUIDED, pairwise, reference_chamfer

from data_prep.errors import UserError
from recon_jax.config import load_config
from recon_jax.methods import build_method
from recon_jax.metrics.sparse import sparse_scores, voxelised
from recon_jax.nn import planes, winograd
from recon_jax.nn.gradients import GradientHistograms
from recon_jax.nn.pointnet import SetAbstraction
from recon_jax.training.optimiser import learning_rate


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def random_like(shapes, scale=1.0):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: scale * rng.standard_normal(leaf.shape, np.float32), shapes)


def looped_groups(points, features, count, radius, k):
    """The centres, and for each its (k, 3 + C) rows."""
    gaps, chosen = pairwise(points, points), [0]
    while len(chosen) < count:
        chosen.append(int(gaps[chosen].min(axis=0).argmax()))
    groups = []
    for centre in chosen:
        inside = [n for n in range(len(points)) if gaps[centre, n] < radius]
        members = (inside + inside[:1] * k)[:k]
        groups.append([[*(points[n] - points[centre]), *features[n]] for n in members])
    return points[chosen], np.float64(groups)


@pytest.mark.parametrize(
    ("radii", "channels", "train"), [((1.0,), 0, True), ((0.6, 1.5), 4, True), ((1.0,), 4, False)]
)
def test_set_abstraction_matches_a_looped_reference(radii, channels, train):
    points, features = normal(2, 40, 3), normal(2, 40, channels)
    layer, given = SetAbstraction(7, radii, 6, (5, 5, 8)), features if channels else None
    variables = random_like(
        jax.eval_shape(lambda: layer.init(jax.random.key(0), points, given, True))
    )
    variables["batch_stats"] = jax.tree.map(np.abs, variables["batch_stats"])
    apply = jax.jit(lambda: layer.apply(variables, points, given, train, mutable="batch_stats"))
    (centres, found), _ = apply()

    scales = []
    for number, radius in enumerate(radii):
        each = [looped_groups(*pair, 7, radius, 6) for pair in zip(points, features, strict=True)]
        expected_centres, x = map(np.stack, zip(*each, strict=True))
        params, running = (variables[kind][f"scale{number}"] for kind in ("params", "batch_stats"))
        for depth in range(3):
            x, norm = x @ params[f"kernel{depth}"], params[f"norm{depth}"]
            mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
            if not train:
                mean, variance = (running[f"norm{depth}"][name] for name in ("mean", "var"))
            scale = abs(norm["scale"]) if depth == 2 else norm["scale"]
            x = np.maximum((x - mean) / np.sqrt(variance + 1e-3) * scale + norm["bias"], 0)
        scales.append(x.max(axis=2))
    np.testing.assert_array_equal(centres, expected_centres)
    np.testing.assert_allclose(found, np.concatenate(scales, axis=-1), rtol=1e-4, atol=1e-4)


def reference_convolution(x, kernel, stride):
    """TensorFlow's "same": any odd padding goes after."""
    totals = [max((-(-n // stride) - 1) * stride + len(kernel) - n, 0) for n in x.shape[1:3]]
    x = np.pad(np.float64(x), [(0, 0), *((n // 2, n - n // 2) for n in totals), (0, 0)])
    maps = [correlate(x, kernel[None, ..., f], "valid") for f in range(kernel.shape[-1])]
    return np.concatenate(maps, axis=-1)[:, ::stride, ::stride]


@pytest.mark.parametrize("convolve", [planes.convolve_by_slices, planes.convolve_natively])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 2)])
def test_each_platforms_convolution_matches_scipy(convolve, size, stride):
    x, kernel = normal(2, 4, 7, 3), normal(size, size, 3, 2)
    found = jax.jit(convolve, static_argnums=2)(x, kernel, stride)
    np.testing.assert_allclose(found, reference_convolution(x, kernel, stride), atol=1e-4)


def test_winograd_matches_scipy_where_tiles_do_not_fit():
    x, kernel = normal(2, 6, 9, 5), normal(3, 3, 5, 4)
    found = jax.jit(winograd.convolve_transformed)(x, winograd.transformed_kernel(kernel))
    np.testing.assert_allclose(found, reference_convolution(x, kernel, 1), atol=1e-4)


def test_upsampling_stamps_the_kernel_at_every_second_place():
    x, params = normal(2, 3, 4, 3), {"kernel": normal(5, 5, 3, 2), "bias": normal(2)}
    canvas = np.zeros((2, 9, 11, 2))
    for i, j in itertools.product(range(3), range(4)):
        stamp = np.einsum("bc,yxcf->byxf", x[:, i, j], params["kernel"][::-1, ::-1])
        canvas[:, 2 * i : 2 * i + 5, 2 * j : 2 * j + 5] += stamp
    found = jax.jit(planes.Upsample2D(2).apply)({"params": params}, x)
    np.testing.assert_allclose(found, canvas[:, 1:7, 1:9] + params["bias"], atol=1e-4)


def test_gradient_histograms_see_an_edges_place_and_direction_but_not_its_sign():
    upright = np.zeros((32, 32, 3), np.float32)
    upright[:, 6:] = 1
    pictures = np.stack([upright, 1 - upright, upright.swapaxes(0, 1)])
    first, inverted, lying = jax.jit(GradientHistograms().apply)({}, pictures).reshape(3, 8, 8, 8)
    np.testing.assert_allclose(first, inverted, atol=1e-6)
    assert (first[:, 1].argmax(-1) == 0).all() and (lying[1].argmax(-1) == 4).all()
    assert np.abs(first[:, 4:]).max() < 1e-3 < first[:, 1].max()


def method_of(changes, preset="default"):
    return build_method(load_config(f"configs/realpoint3d.py:{preset}", changes), ("object",))


def shapes_of(method):
    return jax.eval_shape(method.new_network, {"encoder": {}})


TOKENS = {
    "encoder.name": "parts:Encoder",
    "encoder.frozen": True,
    "retrieval.encoder.name": "shared",
}


@pytest.mark.parametrize(
    "changes",
    [
        {"branch.grouping": "multi", "model.skip": "concatenate", "model.reverse_weight": 0.5},
        {"model.variant": "v1", **TOKENS},
        {"model.variant": "psgn"},
        pytest.param({}, marks=pytest.mark.slow),
        pytest.param({"model.variant": "psgn", **TOKENS}, marks=pytest.mark.slow),
    ],
    ids=["multi-scale", "v1 on tokens", "psgn", "single-scale", "psgn on tokens"],
)
def test_the_loss_is_the_squared_chamfer_and_reaches_every_parameter(changes):
    method = method_of(TINY_GUIDED | changes)
    variables = traverse_util.path_aware_map(
        # Positive biases keep these narrow layers' ReLUs alive.
        lambda path, leaf: abs(leaf) if path[-1] == "bias" else leaf,
        random_like(shapes_of(method), 0.15),
    )
    view = (16, 8) if method.settings.encoder.frozen else (32, 32, 3)
    batch = {"pictures": normal(3, 1, *view), "points": normal(3, 64, 3)}
    batch |= {"retrieved": normal(3, 1024, 3)} if method.retrieval else {}
    key = jax.random.key(0)

    def loss(params):
        own, inputs = variables | {"params": params}, (batch["pictures"], batch.get("retrieved"))
        points, _ = method.network.apply(own, *inputs, key, mutable="batch_stats")
        return method.loss(own, batch, key).total, points

    (value, points), gradients = jax.jit(jax.value_and_grad(loss, has_aux=True))(
        variables["params"]
    )
    assert points.shape == (3, 1024, 3)
    squares = np.square([pairwise(*pair) for pair in zip(batch["points"], points, strict=True)])
    weight = changes.get("model.reverse_weight", 1)
    expected = 1000 * (squares.min(axis=2).mean() + weight * squares.min(axis=1).mean())
    assert value == pytest.approx(expected, rel=1e-4)
    for path, gradient in traverse_util.flatten_dict(gradients).items():
        assert np.isfinite(gradient).all() and np.abs(gradient).max() > 0, path


def test_the_papers_sizes():
    def count(tree):
        return sum(leaf.size for leaf in jax.tree.leaves(tree))

    full, v1, psgn = (
        shapes_of(method_of({"model.variant": variant}, "shapenet"))["params"]
        for variant in ("full", "v1", "psgn")
    )
    assert round(count(full), -5) == 21_800_000
    assert full["branch_fusion"]["kernel"].shape == (1024, 2048)
    assert full["generator"]["points"]["kernel"].shape == (2048, 3072)
    assert v1 == {name: full[name] for name in ("image", "generator")}
    assert psgn["generator"]["dense0"]["kernel"].shape == (4 * 4 * 512, 2048)
    assert psgn["generator"]["points"]["kernel"].shape == (1024, 3 * 256)
    assert psgn["generator"]["mapped"]["kernel"].shape == (3, 3, 128, 9)


def test_the_papers_rate_falls_every_200_000_examples_to_its_floor():
    rate = learning_rate(load_config("configs/realpoint3d.py:shapenet").train, 30_000)
    found = [rate(step) for step in (6249, 6250, 12_500, 400_000)]
    np.testing.assert_allclose(found, [1e-3, 7e-4, 4.9e-4, 1e-5], rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"branch.neighbours": 200}, "at least centres"),
        ({"encoder.frozen": True}, "trains from nothing"),
        ({"retrieval.encoder.name": "shared"}, "if encoder.frozen is true, and only then"),
        ({"model.variant": "psgn", "pictures.size": 48}, "multiple of 32"),
        ({"retrieval.encoder.name": "vgg"}, "config.retrieval.encoder.name is 'vgg'"),
        ({"retrieval.encoder.name": "vgg16"}, "config.retrieval.size is 64; VGG-16 needs 224"),
    ],
)
def test_settings_that_do_not_fit_are_named(changes, message):
    with pytest.raises(UserError, match=message):
        method_of(changes).starting_encoder()


def test_the_papers_scores_at_the_truths_scale():
    rng = np.random.default_rng(0)
    truth = rng.uniform(-1, 1, (2048, 3)) * [0.4, 0.2, 0.1]
    truth[:2, 0], predicted = (-0.4, 0.4), rng.normal(0, 0.2, (1024, 3))
    scores = sparse_scores(predicted, truth)
    expected = 1000 * reference_chamfer(predicted / 0.8, truth[:1024] / 0.8, power=2)
    assert scores["squared_chamfer"] == pytest.approx(expected)

    def cells(points):
        return {tuple(min(max(int((x + 0.4) / 0.025), 0), 31) for x in point) for point in points}

    first = cells(truth[:1024])
    for name, other in ("point_iou", cells(predicted)), ("point_iou_ceiling", cells(truth[1024:])):
        assert scores[name] == pytest.approx(len(first & other) / len(first | other))


def test_cells_are_marked_dilated_or_filled():
    """The shell of an 8³ block."""
    block = np.array(list(itertools.product(range(8), repeat=3)))
    shell = (block[np.isin(block, (0, 7)).any(axis=1)] + 0.5) / 32
    counts = [voxelised(shell, cells).sum() for cells in ("marked", "dilated", "filled")]
    assert counts == [8**3 - 6**3, 10**3 - 4**3, 10**3]
