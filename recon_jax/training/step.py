"""The training state, and the pure function that advances it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from data_prep.files import stable_integer
from recon_jax.compiling import fast_jit, release_compiler_memory
from recon_jax.data.augment import Augmenter
from recon_jax.methods.base import Batch, Loss, TrainStage, Variables
from recon_jax.methods.recipe import TeacherRecipe
from recon_jax.training import teacher
from recon_jax.training.devices import Placement
from recon_jax.training.optimiser import learning_rate, optimiser


class State(NamedTuple):
    """Everything that a checkpoint holds. `teacher` is None outside a teacher-guided stage."""

    step: jax.Array
    variables: Variables
    optimiser: Any
    teacher: Variables | None


class Stepper:
    """One stage's optimiser and step. Randomness is a function of the seed, stage and step."""

    def __init__(self, stage: TrainStage, augmenter: Augmenter, seed: int, objects: int) -> None:
        """`objects` is how many an epoch covers."""
        self.steps = stage.recipe.total_steps(objects)
        self.seed = stable_integer(seed, stage.name) % 2**31
        self._stage, self._augmenter = stage, augmenter
        self._rate = learning_rate(stage.recipe, objects)
        self._optimiser = optimiser(stage.recipe, self._rate)

    def start(self, variables: Variables) -> State:
        guide = jax.tree.map(jnp.copy, variables) if self._stage.guidance else None
        return State(jnp.int32(0), variables, self._optimiser.init(variables["params"]), guide)

    def placed_start(self, variables: Variables, placement: Placement) -> State:
        """`start` on the devices, in buffers that the step may consume."""
        start = jax.jit(self.start, out_shardings=placement.state)
        return start(jax.device_put(variables, placement.state))

    def compiled(self, state: State, batch: Batch, placement: Placement) -> jax.stages.Compiled:
        """The step for arguments of these shapes, sharded, reusing the old state's memory."""
        step = fast_jit(
            self, in_shardings=tuple(placement), out_shardings=placement.state, donate_argnums=0
        )
        compiled = step.lower(state, batch).compile()
        release_compiler_memory()
        return compiled

    def __call__(self, state: State, batch: Batch) -> tuple[State, dict[str, jax.Array]]:
        key = jax.random.fold_in(jax.random.key(self.seed), state.step)

        def objective(params: Any) -> tuple[jax.Array, Loss]:
            loss = self._loss(state.variables | {"params": params}, state.teacher, batch, key)
            return loss.total, loss

        params = state.variables["params"]
        gradients, loss = jax.grad(objective, has_aux=True)(params)
        changes, moments = self._optimiser.update(gradients, state.optimiser, params)
        variables = (
            state.variables | loss.updates | {"params": optax.apply_updates(params, changes)}
        )
        guide = state.teacher
        if guide is not None:
            assert isinstance(self._stage.recipe, TeacherRecipe)
            rate = teacher.ema_rate(self._stage.recipe, state.step, self.steps)
            guide = teacher.follow(guide, variables, rate)
        metrics = loss.metrics | {
            "loss": loss.total,
            "gradient_norm": optax.tree.norm(gradients),
            "learning_rate": self._rate(state.step),
        }
        return State(state.step + 1, variables, moments, guide), metrics

    def _loss(
        self, variables: Variables, guide: Variables | None, batch: Batch, key: jax.Array
    ) -> Loss:
        stage = self._stage
        labelled_key, loss_key, unlabelled_key, guided_key = jax.random.split(key, 4)
        if stage.source == "pictures":
            batch = {**batch, "pictures": self._augmenter.labelled(labelled_key, batch["pictures"])}
        supervised = stage.loss(variables, batch, loss_key)
        if guide is None:
            return supervised
        pictures = self._augmenter.unlabelled(unlabelled_key, batch["unlabelled"])
        return teacher.guided_loss(stage, supervised, variables, guide, *pictures, guided_key)
