import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax
from support import pairwise, reference_chamfer

from recon_jax import ops
from recon_jax.ops import _attention, _chamfer, _searches


def clouds(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def padded(seed, batch, length):
    """Clouds of random sizes whose padding is NaN and is scattered among the real points."""
    rng = np.random.default_rng(seed)
    mask = rng.random((batch, length)) < rng.uniform(0.4, 1, (batch, 1))
    return np.where(mask[..., None], rng.normal(size=(batch, length, 3)), np.nan), mask


def test_chamfer_worked_by_hand():
    a, b = [[0.0, 0.0]], [[3.0, 0.0]]
    assert ops.chamfer_distance(np.array(a), np.array(b)) == 6
    assert ops.chamfer_distance(np.array(a), np.array(b), squared=True) == 18
    assert ops.chamfer_distance(np.array(a + b), np.array(b), reverse_weight=0.5) == 1.5
    assert ops.chamfer_distance(np.array(b), np.array(a + b), reverse_weight=0.5) == 0.75


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize(("n", "m"), [(1, 1), (17, 100), (300, 33)])
def test_chamfer_matches_float64(n, m, squared):
    a, b = clouds(n, (4, n, 3), (4, m, 3))
    expected = [reference_chamfer(*pair, 1 + squared) for pair in zip(a, b, strict=True)]
    np.testing.assert_allclose(ops.chamfer_distance(a, b, squared), expected, rtol=1e-5)


@pytest.mark.parametrize("search", [_chamfer.nearest_by_scan, _chamfer.nearest_by_reduction])
def test_each_platforms_search_finds_the_nearest(search):
    a, b = clouds(0, (2100, 3), (77, 3))
    np.testing.assert_array_equal(jax.jit(search)(a, b), pairwise(a, b).argmin(axis=1))


def test_chamfer_is_exact_far_from_the_origin():
    a, b = (1000 + cloud / 100 for cloud in clouds(1, (50, 3), (60, 3)))
    np.testing.assert_allclose(ops.chamfer_distance(a, b), reference_chamfer(a, b), rtol=1e-5)


def test_chamfer_gradient_matches_float64_differences():
    a, b, along_a, along_b = clouds(2, (40, 3), (50, 3), (40, 3), (50, 3))
    d_a, d_b = jax.grad(ops.chamfer_distance, (0, 1))(a, b)
    ahead, behind = (
        reference_chamfer(a + h * np.float64(along_a), b + h * np.float64(along_b))
        for h in (1e-7, -1e-7)
    )
    found = (d_a * along_a).sum() + (d_b * along_b).sum()
    np.testing.assert_allclose(found, (ahead - behind) / 2e-7, rtol=1e-4)


def test_chamfer_ignores_padding_and_has_finite_gradients():
    (a, a_mask), (b, b_mask) = padded(3, 6, 40), padded(4, 6, 30)
    b_mask[0] = False

    def distances(a, b):
        return ops.chamfer_distance(a, b, a_mask=a_mask, b_mask=b_mask)

    expected = [0] + [reference_chamfer(a[i, a_mask[i]], b[i, b_mask[i]]) for i in range(1, 6)]
    np.testing.assert_allclose(distances(a, b), expected, rtol=1e-5)
    d_a, d_b = jax.grad(lambda a, b: distances(a, b).sum(), (0, 1))(a, b)
    assert np.isfinite(d_a).all() and np.isfinite(d_b).all()
    assert not d_a[~a_mask].any() and d_a[1:][a_mask[1:]].any(axis=-1).all()


def test_coincident_points_have_zero_gradients():
    (a,) = clouds(5, (20, 3))
    np.testing.assert_array_equal(jax.grad(ops.chamfer_distance)(a, a), 0)
    np.testing.assert_array_equal(jax.grad(lambda q: ops.knn(q, a, 1)[0].sum())(a), 0)


def test_a_real_nan_is_not_hidden():
    a, b = clouds(6, (20, 3), (20, 3))
    a[3, 1] = np.nan
    assert np.isnan(ops.chamfer_distance(a, b)) and np.isnan(ops.chamfer_distance(b, a))


def test_the_operations_work_in_64_bit_mode():
    a, b = map(np.float64, clouds(6, (20, 3), (40, 3)))
    with jax.enable_x64():
        np.testing.assert_allclose(ops.chamfer_distance(a, b), reference_chamfer(a, b), rtol=1e-5)
        np.testing.assert_array_equal(ops.knn(a, b, 1)[1][:, 0], pairwise(a, b).argmin(axis=1))
        assert ops.farthest_point_sample(a, 2)[1] == pairwise(a, a)[0].argmax()


def test_batch_axes_broadcast_and_vmap():
    a, b = clouds(7, (2, 3, 10, 3), (12, 3))
    expected = [[reference_chamfer(cloud, b) for cloud in row] for row in a]
    np.testing.assert_allclose(ops.chamfer_distance(a, b), expected, rtol=1e-5)
    np.testing.assert_allclose(jax.vmap(ops.chamfer_distance, (0, None))(a, b), expected, rtol=1e-5)
    for op in (
        lambda x: ops.knn(x, b, 3)[1],
        lambda x: ops.ball_query(x, b, 1.5, 3),
        lambda x: ops.farthest_point_sample(x, 4),
    ):
        np.testing.assert_array_equal(jax.jit(jax.vmap(op))(a)[1, 2], op(a[1, 2]))


@pytest.mark.parametrize(
    "op",
    [
        lambda x: jax.grad(ops.chamfer_distance)(x, x[::-1]),
        lambda x: jax.grad(lambda q: ops.knn(q, x, 8)[0].sum())(x),
        lambda x: ops.ball_query(x, x, 0.1, 8),
        lambda x: ops.farthest_point_sample(x, len(x) // 2),
    ],
    ids=["chamfer", "knn", "ball_query", "farthest"],
)
def test_memory_is_linear_in_the_points(op):
    compiled = jax.jit(op).lower(jax.ShapeDtypeStruct((100_000, 3), np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100_000 * 2048


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.chamfer_distance(x, x, a_mask=np.array([10, 20, 20])), "must be bool"),
        (lambda x: ops.chamfer_distance(x[:, :0], x), "N, D > 0"),
        (lambda x: ops.knn(x, x, 16), "from 1 to the 15"),
        (lambda x: ops.farthest_point_sample(x, 0), "from 1 to the 15"),
        (lambda x: ops.dice_loss(x, x[:2]), "same three grid axes"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.zeros((3, 15, 3)))


def test_knn_matches_float64():
    (queries, query_mask), (points, mask) = padded(8, 4, 150), padded(9, 4, 40)
    mask[0, np.flatnonzero(mask[0])[2:]] = False
    distances, indices = ops.knn(queries, points, 5, query_mask=query_mask, point_mask=mask)
    for i in range(4):
        gaps = np.where(query_mask[i, :, None] & mask[i], pairwise(queries[i], points[i]), np.inf)
        nearest = np.sort(gaps)[:, :5]
        np.testing.assert_allclose(distances[i], nearest, rtol=1e-5)
        expected = np.where(nearest < np.inf, gaps.argsort()[:, :5], -1)
        np.testing.assert_array_equal(indices[i], expected)


@pytest.mark.parametrize("search", [_searches.nearest_by_blocks, _searches.nearest_by_sorting])
@pytest.mark.parametrize(("count", "k"), [(1, 1), (20, 20), (700, 2)])
def test_each_platforms_knn_gives_ties_to_the_lower_index(search, count, k):
    """On a small lattice, where distances are exact and most are tied."""
    rng = np.random.default_rng(count)
    queries, points = (rng.integers(9, size=(n, 3)).astype(np.float32) for n in (300, count))
    expected = pairwise(queries, points).argsort(kind="stable")[:, :k]
    np.testing.assert_array_equal(jax.jit(search, static_argnums=2)(queries, points, k), expected)


@pytest.mark.parametrize("radius", [1, 3, 20])
def test_balls_leave_out_their_rim_whether_empty_or_full(radius):
    queries, points = np.split(np.random.default_rng(0).integers(9, size=(440, 3)), [140])
    found = np.asarray(ops.ball_query(queries, points, radius, 70))
    for row, gaps in zip(found, pairwise(queries, points), strict=True):
        inside = list(np.flatnonzero(gaps < radius)) or [-1]
        assert list(row) == (inside + inside[:1] * 70)[:70]


def test_ball_query_matches_float64():
    (queries, query_mask), (points, mask) = padded(10, 3, 90), padded(11, 3, 70)
    found = np.asarray(
        ops.ball_query(queries, points, 0.9, 4, query_mask=query_mask, point_mask=mask)
    )
    for i in range(3):
        for row, gaps in zip(found[i], pairwise(queries[i], points[i]), strict=True):
            inside = list(np.flatnonzero(gaps < 0.9)) or [-1]
            assert list(row) == (inside + inside[:1] * 4)[:4]


def test_farthest_points_match_float64():
    points, mask = padded(12, 4, 60)
    mask[0, np.flatnonzero(mask[0])[5:]] = False
    found = ops.farthest_point_sample(points, 12, mask=mask)
    for cloud, real, indices in zip(points, map(np.flatnonzero, mask), found, strict=True):
        taken = [real[0]]
        while len(taken) < min(12, len(real)):
            taken.append(real[pairwise(cloud[real], cloud[taken]).min(axis=1).argmax()])
        assert indices.tolist() == taken + [-1] * (12 - len(taken))


def test_farthest_points_are_distinct_even_where_points_coincide():
    assert sorted(ops.farthest_point_sample(np.zeros((5, 3)), 5).tolist()) == [0, 1, 2, 3, 4]


def test_dice_matches_float64():
    rng = np.random.default_rng(13)
    ps, gs, masks = (
        rng.random((3, 4, 5, 6)),
        rng.random((3, 4, 5, 6)) < 0.3,
        rng.random((3, 4, 5, 6)) < 0.8,
    )
    expected = [
        1 - (p * g).sum() / (p + g).sum() - ((1 - p) * (1 - g)).sum() / (2 - p - g).sum()
        for p, g in ((p[m], g[m]) for p, g, m in zip(ps, gs, masks, strict=True))
    ]
    np.testing.assert_allclose(ops.dice_loss(ps, gs, mask=masks), expected, rtol=1e-5)


@pytest.mark.parametrize("fill", [0.0, 1.0])
def test_dice_of_perfect_uniform_grids_is_zero_with_finite_gradients(fill):
    grid = jnp.full((4, 4, 4), fill)
    loss, gradient = jax.value_and_grad(ops.dice_loss)(grid, grid)
    assert abs(loss) < 1e-6 and np.isfinite(gradient).all()


@pytest.mark.parametrize(
    "attention", [ops.attention, _attention.blockwise_attention, jax.nn.dot_product_attention]
)
def test_attention_and_its_gradient_match_float64(attention):
    shapes = [(2, 131, 3, 4), (2, 50, 3, 4), (2, 50, 3, 4)]
    inputs, directions, (weights,) = clouds(14, *shapes), clouds(15, *shapes), clouds(16, shapes[0])

    def reference(h):
        q, k, v = (x + h * np.float64(d) for x, d in zip(inputs, directions, strict=True))
        return np.einsum("bhnm,bmhd->bnhd", softmax(np.einsum("bnhd,bmhd->bhnm", q, k) / 2, -1), v)

    with jax.default_matmul_precision("highest"):
        output, pull_back = jax.vjp(attention, *inputs)
        gradients = pull_back(weights)
    np.testing.assert_allclose(output, reference(0), atol=1e-5)
    found = sum((g * d).sum() for g, d in zip(gradients, directions, strict=True))
    expected = ((reference(1e-6) - reference(-1e-6)) * weights).sum() / 2e-6
    np.testing.assert_allclose(found, expected, rtol=1e-3)
