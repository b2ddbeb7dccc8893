"""Dice loss for voxel grids."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_EPSILON = 1e-6


@jax.jit
def dice_loss(
    probabilities: ArrayLike, target: ArrayLike, *, mask: ArrayLike | None = None
) -> jax.Array:
    """1 − Σpg / Σ(p + g) − Σ(1 − p)(1 − g) / Σ(2 − p − g), which counts full and empty cells.

    Args:
        probabilities: (..., X, Y, Z) predicted occupancy p, from 0 to 1.
        target: (..., X, Y, Z) true occupancy g.
        mask: (..., X, Y, Z), true for the cells that count.

    Returns:
        (...) losses from 0, for a perfect prediction, to 1.
    """
    probabilities, target = jnp.asarray(probabilities, "float32"), jnp.asarray(target, "float32")
    if probabilities.ndim < 3 or probabilities.shape[-3:] != target.shape[-3:]:
        raise ValueError(
            f"probabilities {probabilities.shape} and target {target.shape} must end in the "
            "same three grid axes"
        )
    mask = jnp.ones(target.shape[-3:], bool) if mask is None else jnp.asarray(mask, bool)

    def one_grid(p: jax.Array, g: jax.Array, mask: jax.Array) -> jax.Array:
        p, g = jnp.where(mask, p, 0), jnp.where(mask, g, 0)
        return 1 - _overlap(p, g) - _overlap(mask - p, mask - g)

    return jnp.vectorize(one_grid, signature="(x,y,z),(x,y,z),(x,y,z)->()")(
        probabilities, target, mask
    )


def _overlap(p: jax.Array, g: jax.Array) -> jax.Array:
    """At most ½, which two empty sets also score."""
    return ((p * g).sum() + _EPSILON / 2) / ((p + g).sum() + _EPSILON)
