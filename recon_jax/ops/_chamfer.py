"""Chamfer distance: a gradient-free nearest-point search, then distances between matched pairs."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from recon_jax.ops._clouds import masked_cloud, padded, safe_sqrt, searchable, squared_distance

_CPU_BLOCK = 32
_WORTH_UNROLLING = 2**21  # pairs: it spares copies of the carry, but is slower to compile
_ACCELERATOR_QUERIES = 2048


@functools.partial(jax.jit, static_argnames="squared")
def chamfer_distance(
    a: ArrayLike,
    b: ArrayLike,
    squared: bool = False,
    *,
    a_mask: ArrayLike | None = None,
    b_mask: ArrayLike | None = None,
    reverse_weight: float = 1,
) -> jax.Array:
    """The mean distance from each point of `a` to its nearest in `b`, plus the reverse.

    Args:
        a: (..., N, 3) points.
        b: (..., M, 3) points.
        squared: Average squared distances instead of Euclidean ones.
        a_mask: (..., N), true for real points.
        b_mask: (..., M), true for real points.
        reverse_weight: Of the mean from `b` to `a`.

    Returns:
        (...) distances. A pair in which either cloud is wholly masked gives 0.
    """
    a, a_mask = masked_cloud("a", a, a_mask)
    b, b_mask = masked_cloud("b", b, b_mask)

    def one_pair(a: jax.Array, a_mask: jax.Array, b: jax.Array, b_mask: jax.Array) -> jax.Array:
        there = _mean_nearest(a, a_mask, b, b_mask, squared)
        return there + reverse_weight * _mean_nearest(b, b_mask, a, a_mask, squared)

    return jnp.vectorize(one_pair, signature="(n,d),(n),(m,d),(m)->()")(a, a_mask, b, b_mask)


def _mean_nearest(
    queries: jax.Array, query_mask: jax.Array, points: jax.Array, mask: jax.Array, squared: bool
) -> jax.Array:
    searched = searchable(queries, points, mask)
    nearest = lax.platform_dependent(*searched, cpu=nearest_by_scan, default=nearest_by_reduction)
    distances = jnp.square(queries - points[nearest]).sum(axis=-1)
    distances = distances if squared else safe_sqrt(distances)
    counted = query_mask & mask.any()
    return jnp.where(counted, distances, 0).sum() / jnp.maximum(counted.sum(), 1)


def nearest_by_scan(queries: jax.Array, points: jax.Array) -> jax.Array:
    """(N, D) and (M, D) to (N,) indices, for CPUs.

    Squared distances are ordered as their bits are. Each carries its point's place in the block in
    its last few bits, so that one integer minimum tracks both. Points whose distances agree to two
    parts in a million therefore tie.
    """
    rows, place_bits = list(queries.T), jnp.uint32(_CPU_BLOCK - 1)
    blocks = padded(points, _CPU_BLOCK).reshape(-1, _CPU_BLOCK, points.shape[1])
    start = ~jnp.zeros(len(queries), jnp.uint32), jnp.zeros(len(queries), jnp.int32)

    def visit(index: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        before, nearest_block = carry
        best = before
        for place, point in enumerate(blocks[index]):
            bits = squared_distance(rows, point).view(jnp.uint32)
            best = jnp.minimum(best, bits & ~place_bits | place)
        return best, jnp.where(best < before, index, nearest_block)

    turns = 4 if len(queries) * len(points) >= _WORTH_UNROLLING else 1
    best, block = lax.fori_loop(0, len(blocks), visit, start, unroll=turns)
    return block * _CPU_BLOCK + (best & place_bits).astype(jnp.int32)


def nearest_by_reduction(queries: jax.Array, points: jax.Array) -> jax.Array:
    """(N, D) and (M, D) to (N,) indices, as a pairwise reduction that accelerators fuse."""

    def nearest(query: jax.Array) -> jax.Array:
        return squared_distance(query, points.T).argmin().astype(jnp.int32)

    return lax.map(nearest, queries, batch_size=_ACCELERATOR_QUERIES)
