"""What the point operations share: argument checks and distances."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

_SMALLEST_FLOAT_BITS = 0x00800000  # below it, processors flush to 0


def masked_cloud(
    name: str, points: ArrayLike, mask: ArrayLike | None
) -> tuple[jax.Array, jax.Array]:
    """Returns (..., N, D) float32 points with their padding zeroed, and their (..., N) mask."""
    points = jnp.asarray(points, jnp.float32)
    if points.ndim < 2 or 0 in points.shape[-2:]:
        raise ValueError(f"{name} must have shape (..., N, D) with N, D > 0, not {points.shape}")
    if mask is None:
        return points, jnp.ones(points.shape[:-1], bool)
    mask = jnp.asarray(mask)
    if mask.dtype != bool or mask.shape != points.shape[:-1]:
        raise ValueError(
            f"the mask of {name} must be bool with shape {points.shape[:-1]}, "
            f"not {mask.dtype} with shape {mask.shape}"
        )
    return jnp.where(mask[..., None], points, 0), mask


def searchable(
    queries: jax.Array, points: jax.Array, mask: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Without gradients, and with masked points infinitely far away."""
    return lax.stop_gradient((queries, jnp.where(mask[:, None], points, jnp.inf)))


def padded(points: jax.Array, multiple: int) -> jax.Array:
    """(N, D) with points at infinity added, up to a multiple of that many."""
    return jnp.pad(points, ((0, -len(points) % multiple), (0, 0)), constant_values=jnp.inf)


def squared_distance(first: Sequence[jax.Array] | jax.Array, second: jax.Array) -> jax.Array:
    """Takes coordinates on the first axis, so that XLA vectorises across points."""
    squares = [jnp.square(a - b) for a, b in zip(first, second, strict=True)]
    return sum(squares[1:], start=squares[0])


def lowest_number(excluded: jax.Array, numbers: jax.Array) -> jax.Array:
    """The least of the int32 `numbers` along the first axis that is not `excluded`.

    They are compared as the floats that have their bits, which a CPU reduces the fastest.
    """
    floats = (numbers + _SMALLEST_FLOAT_BITS).view(jnp.float32)
    return jnp.where(excluded, jnp.inf, floats).min(axis=0).view(jnp.int32) - _SMALLEST_FLOAT_BITS


def safe_sqrt(squared: jax.Array) -> jax.Array:
    """A square root whose gradient at 0 is 0. NaN stays NaN."""
    is_zero = squared == 0
    return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, squared)))
