"""Farthest point sampling."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from recon_jax.ops._clouds import lowest_number, masked_cloud, squared_distance


@functools.partial(jax.jit, static_argnames="n")
def farthest_point_sample(points: ArrayLike, n: int, *, mask: ArrayLike | None = None) -> jax.Array:
    """Starts at the first real point, then keeps taking the one farthest from all those taken.

    Args:
        points: (..., N, 3) points.
        n: How many to take, from 1 to N.
        mask: (..., N), true for real points.

    Returns:
        (..., n) distinct indices, followed by -1 once a masked cloud runs out.
    """
    points, mask = masked_cloud("points", points, mask)
    if not 1 <= n <= points.shape[-2]:
        raise ValueError(f"n must be from 1 to the {points.shape[-2]} points given, not {n}")

    def one_cloud(points: jax.Array, mask: jax.Array) -> jax.Array:
        rows, numbers = points.T, jnp.arange(len(points), dtype=jnp.int32)

        def take(gaps: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            # Two plain reductions vectorise on a CPU, and `argmax` does not.
            index = lowest_number(gaps < gaps.max(), numbers)
            closer = jnp.minimum(gaps, squared_distance(rows, points[index]))
            # A gap of -1 marks a point as taken or masked, even where points coincide.
            closer = jnp.where(numbers == index, -1, closer)
            return closer, jnp.where(gaps[index] < 0, -1, index)

        return lax.scan(take, jnp.where(mask, jnp.inf, -1).astype(jnp.float32), length=n)[1]

    return jnp.vectorize(one_cloud, signature="(m,d),(m)->(n)")(lax.stop_gradient(points), mask)
