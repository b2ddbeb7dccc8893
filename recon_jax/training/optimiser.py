"""A recipe's schedule and optimiser."""

from collections.abc import Callable
from typing import Any

import jax
import optax

from recon_jax.methods.recipe import Recipe

_ADAM_RMS = 0.2  # Muon's updates are scaled to AdamW's usual size, so that both take one rate
_NARROWEST_MATRIX = 8


def learning_rate(recipe: Recipe, objects: int) -> Callable[[Any], Any]:
    """The rate as a function of the step."""
    peak, floor = recipe.learning_rate, min(recipe.final_learning_rate, recipe.learning_rate)
    if recipe.drop_epochs:
        drops = {epoch * recipe.epoch_steps(objects): 0.1 for epoch in recipe.drop_epochs}
        return optax.piecewise_constant_schedule(peak, drops)
    if recipe.decay_examples:
        period = max(1, recipe.decay_examples // recipe.batch_size)
        return optax.exponential_decay(peak, period, 0.7, staircase=True, end_value=floor)
    if recipe.halving_epochs:
        period = recipe.halving_epochs * recipe.epoch_steps(objects)
        return optax.exponential_decay(peak, period, 0.5, staircase=True, end_value=floor)
    steps = recipe.total_steps(objects)
    return optax.warmup_cosine_decay_schedule(peak / 10, peak, steps // 20, steps, floor)


def optimiser(recipe: Recipe, rate: Callable[[Any], Any]) -> optax.GradientTransformation:
    if recipe.optimiser == "adamw":
        return optax.adamw(rate, weight_decay=recipe.weight_decay)
    return optax.contrib.muon(
        rate,
        weight_decay=recipe.weight_decay,
        adam_weight_decay=recipe.weight_decay,
        consistent_rms=_ADAM_RMS,
        muon_weight_dimension_numbers=lambda params: jax.tree.map(_as_matrix, params),
    )


def _as_matrix(weights: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
    """The last axis holds a kernel's outputs. None leaves vectors and slivers to AdamW."""
    if weights.ndim < 2 or min(weights.shape[-1], weights[..., 0].size) < _NARROWEST_MATRIX:
        return None
    return optax.contrib.MuonDimensionNumbers(tuple(range(weights.ndim - 1)), weights.ndim - 1)
