"""Neighbourhoods: the k nearest points, and the first k within a radius."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from recon_jax.ops._clouds import masked_cloud, safe_sqrt, searchable
from recon_jax.ops._searches import first_inside, nearest_by_blocks, nearest_by_sorting

_FEW_NEIGHBOURS = 32  # the search by blocks grows with the square of k


@functools.partial(jax.jit, static_argnames="k")
def knn(
    queries: ArrayLike,
    points: ArrayLike,
    k: int,
    *,
    query_mask: ArrayLike | None = None,
    point_mask: ArrayLike | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The `k` points nearest to each query, nearest first, with ties going to the lower index.

    Args:
        queries: (..., Q, 3) points.
        points: (..., N, 3) points.
        k: From 1 to N.
        query_mask: (..., Q), true for real queries.
        point_mask: (..., N), true for real points.

    Returns:
        (..., Q, k) Euclidean distances and (..., Q, k) indices. Where masks leave no neighbour,
        the distance is infinite and the index is -1.
    """
    queries, query_mask = masked_cloud("queries", queries, query_mask)
    points, point_mask = masked_cloud("points", points, point_mask)
    _check_count(k, points)

    def one_cloud(
        queries: jax.Array, query_mask: jax.Array, points: jax.Array, point_mask: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        searched = searchable(queries, points, point_mask)
        by_sorting = functools.partial(nearest_by_sorting, k=k)
        on_cpu = functools.partial(nearest_by_blocks, k=k) if k <= _FEW_NEIGHBOURS else by_sorting
        indices = lax.platform_dependent(*searched, cpu=on_cpu, default=by_sorting)
        distances = safe_sqrt(jnp.square(queries[:, None] - points[indices]).sum(axis=-1))
        found = query_mask[:, None] & point_mask[indices]
        return jnp.where(found, distances, jnp.inf), jnp.where(found, indices, -1)

    batched = jnp.vectorize(one_cloud, signature="(q,d),(q),(n,d),(n)->(q,k),(q,k)")
    return batched(queries, query_mask, points, point_mask)


@functools.partial(jax.jit, static_argnames="k")
def ball_query(
    queries: ArrayLike,
    points: ArrayLike,
    radius: float,
    k: int,
    *,
    query_mask: ArrayLike | None = None,
    point_mask: ArrayLike | None = None,
) -> jax.Array:
    """The first `k` points, in index order, strictly within `radius` of each query.

    Args:
        queries: (..., Q, 3) points.
        points: (..., N, 3) points.
        radius: Euclidean.
        k: From 1 to N.
        query_mask: (..., Q), true for real queries.
        point_mask: (..., N), true for real points.

    Returns:
        (..., Q, k) indices. As in PointNet++, a ball with fewer than `k` points repeats its
        first. An empty ball or a masked query gives -1.
    """
    queries, query_mask = masked_cloud("queries", queries, query_mask)
    points, point_mask = masked_cloud("points", points, point_mask)
    _check_count(k, points)
    limit = jnp.square(jnp.maximum(radius, 0))

    def one_cloud(
        queries: jax.Array, query_mask: jax.Array, points: jax.Array, point_mask: jax.Array
    ) -> jax.Array:
        indices = first_inside(*searchable(queries, points, point_mask), limit, k)
        indices = jnp.where(indices < 0, indices[:, :1], indices)
        return jnp.where(query_mask[:, None], indices, -1)

    batched = jnp.vectorize(one_cloud, signature="(q,d),(q),(n,d),(n)->(q,k)")
    return batched(queries, query_mask, points, point_mask)


def _check_count(k: int, points: jax.Array) -> None:
    if not 1 <= k <= points.shape[-2]:
        raise ValueError(f"k must be from 1 to the {points.shape[-2]} points given, not {k}")
