"""Runs one stage: steps, logs, validation and checkpoints."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax

from data_prep.errors import UserError
from recon_jax.data.batches import Feed, prefetched
from recon_jax.methods.base import TrainStage, Variables
from recon_jax.stopping import deferred_stop
from recon_jax.training.checkpoints import Checkpoints
from recon_jax.training.devices import place
from recon_jax.training.progress import Progress
from recon_jax.training.run_folder import RunFolder, load_variables
from recon_jax.training.step import State, Stepper
from recon_jax.training.validation import Validator, keep_if_best


class StageLoop:
    """Trains one stage from its last checkpoint, or from its start."""

    def __init__(
        self, stage: TrainStage, feed: Feed, validator: Validator, folder: RunFolder, seed: int
    ) -> None:
        self._stage, self._validator, self._folder = stage, validator, folder
        rows = feed.guided_rows if stage.guidance else feed.pools.labelled
        self._stepper = Stepper(stage, feed.pictures.augmenter, seed, len(rows))
        self._placement = place(stage.recipe.batch_size)
        draw = feed.shapes if stage.source == "shapes" else feed.labelled
        draw = feed.guided if stage.guidance else draw
        self._batches = draw(self._stepper.seed, stage.recipe.batch_size)

    def run(self, start: Variables) -> Variables:
        """Returns the run's best variables if the stage is validated, else its last."""
        stage, steps, placement = self._stage, self._stepper.steps, self._placement
        with contextlib.ExitStack() as stack:
            checkpoints = Checkpoints(self._folder.checkpoints(stage.name))
            stack.enter_context(contextlib.closing(checkpoints))
            state = checkpoints.restore(self._stepper.placed_start(start, placement))
            first, devices = int(state.step), placement.state.num_devices
            progress = Progress(stage.name, first, steps, devices, self._folder.logs(stage.name))
            stack.enter_context(contextlib.closing(progress))
            batches = stack.enter_context(
                contextlib.closing(prefetched(self._batches, first, steps))
            )
            step = self._stepper.compiled(state, self._batches[0], placement)
            must_stop = stack.enter_context(deferred_stop())
            for last, stop in _spans(first, steps, stage.recipe.checkpoints):
                numbers = range(last + 1, stop + 1)
                state = self._advance(step, state, batches, numbers, progress, must_stop)
                # A stop validates only where the run would have, or it could keep other weights.
                if (reached := int(state.step)) == stop:
                    progress.checkpoint(stop, *self._validate(state, stop, progress))
                checkpoints.save(reached, state)
                if must_stop():
                    progress.stopped(reached)
                    break
        if stage.source == "pictures":
            return load_variables(self._folder.weights)
        return jax.device_get(state.variables)

    def _advance(
        self,
        step: Any,
        state: State,
        batches: Iterator[Any],
        numbers: range,
        progress: Progress,
        must_stop: Callable[[], bool],
    ) -> State:
        def report(number: int, metrics: Mapping[str, jax.Array]) -> None:
            values = {name: float(value) for name, value in jax.device_get(metrics).items()}
            self._check_finite(values, number)
            progress.step(number, values)

        # Reading each step's metrics one step late keeps the device busy meanwhile.
        pending = None
        for number in numbers:
            state, metrics = step(state, jax.device_put(next(batches), self._placement.batch))
            if pending:
                report(*pending)
            pending = number, metrics
            if must_stop():
                break
        assert pending is not None
        report(*pending)
        return state

    def _validate(
        self, state: State, number: int, progress: Progress
    ) -> tuple[dict[str, float], bool]:
        """The scores of the model and its teacher, and whether either is the best so far."""
        if self._stage.source != "pictures":
            return {}, False
        where, weights = f"{self._stage.name} step {number}", self._folder.weights
        if not self._validator.examples:
            keep_if_best(weights, state.variables, None, where)
            return {}, False
        candidates = {"validation": (state.variables, where)}
        if state.teacher is not None:
            candidates["validation_of_teacher"] = state.teacher, f"{where}, averaged"
        results = {name: self._validator(variables) for name, (variables, _) in candidates.items()}
        scores = {name: score for name, (score, _) in results.items()}
        self._check_finite(scores, number)
        progress.preview(number, results["validation"][1])
        variables, origin = candidates[min(scores, key=scores.__getitem__)]
        return scores, keep_if_best(weights, variables, min(scores.values()), origin)

    def _check_finite(self, values: Mapping[str, float], number: int) -> None:
        for name in sorted(values, key=lambda name: name != "loss"):
            if not math.isfinite(values[name]):
                raise UserError(
                    f"{name} is {values[name]} at {self._stage.name} step {number}; the last good "
                    f"checkpoint stays in {self._folder.path}. Train in a new --workdir with a "
                    f"lower --config.{self._stage.name}.learning_rate"
                )


def _spans(first: int, steps: int, count: int) -> Iterator[tuple[int, int]]:
    """The runs of steps between checkpoints, from step `first` on."""
    count = min(count, steps)
    stops = (steps * number // count for number in range(1, count + 1))
    return itertools.pairwise(itertools.chain([first], (stop for stop in stops if stop > first)))
