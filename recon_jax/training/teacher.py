"""Teacher guidance around any method's loss: consistency on unlabelled pictures, and the EMA."""

import jax
import jax.numpy as jnp

from recon_jax.methods.base import Loss, TrainStage, Variables
from recon_jax.methods.recipe import TeacherRecipe
from recon_jax.nn.layers import dropout


def guided_loss(
    stage: TrainStage,
    supervised: Loss,
    student: Variables,
    teacher: Variables,
    weak: jax.Array,
    strong: jax.Array,
    key: jax.Array,
) -> Loss:
    """½ [supervised + strong_weight · (strong₁ + strong₂) + feature_weight · feature].

    The teacher labels the (B, V, ...) weak pictures. The student must reach that label from each
    of the (2, B, V, ...) strong ones, and from the teacher's code after dropout.
    """
    guidance, recipe = stage.guidance, stage.recipe
    assert guidance is not None and isinstance(recipe, TeacherRecipe)
    label_key, dropout_key, *strong_keys = jax.random.split(key, 4)
    code, target = guidance.label(teacher, weak, label_key)
    codes = [guidance.encode(student, *branch) for branch in zip(strong, strong_keys, strict=True)]
    codes.append(dropout(dropout_key, code, recipe.feature_dropout))
    # One pass decodes all three. An object's branches stay adjacent, and so on one device.
    distances = guidance.distance(
        student,
        jnp.stack(codes, axis=1).reshape(-1, *code.shape[1:]),
        jax.tree.map(lambda leaf: leaf.repeat(len(codes), axis=0), target),
    )
    first, second, feature = distances.reshape(-1, len(codes)).mean(axis=0)
    unsupervised = recipe.strong_weight * (first + second) + recipe.feature_weight * feature
    metrics = supervised.metrics | {"strong": (first + second) / 2, "feature": feature}
    return Loss((supervised.total + unsupervised) / 2, metrics, supervised.updates)


def ema_rate(recipe: TeacherRecipe, step: jax.Array, steps: int) -> jax.Array:
    """1 − α, which falls to 0 along a cosine over the stage."""
    first = min(1, 10 / steps) if recipe.ema_rate is None else recipe.ema_rate
    return first * (1 + jnp.cos(jnp.pi * step / steps)) / 2


def follow(teacher: Variables, student: Variables, rate: jax.Array) -> Variables:
    """Moves the teacher's parameters and batch statistics towards the student's."""
    return teacher | {
        name: jax.tree.map(lambda old, new: old + rate * (new - old), teacher[name], student[name])
        for name in ("params", "batch_stats")
        if name in teacher
    }
