"""Runs one stage: steps, logs, validation and checkpoints."""

import contextlib
import functools
import itertools
import math
import signal
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from data_prep.errors import UserError
from recon_jax import hosts
from recon_jax.data.batches import Feed, prefetched
from recon_jax.methods.base import RunSettings, TrainStage, Variables
from recon_jax.stopping import Stopped, deferred_stop
from recon_jax.training.checkpoints import Checkpoints
from recon_jax.training.devices import Placement, input_workers
from recon_jax.training.progress import Progress
from recon_jax.training.run_folder import RunFolder, load_variables
from recon_jax.training.step import State, Stepper
from recon_jax.training.validation import Validator, keep_if_best


class StageLoop:
    """Trains one stage from its last checkpoint, or from its start."""

    def __init__(
        self,
        stage: TrainStage,
        feed: Feed,
        validator: Validator,
        folder: RunFolder,
        settings: RunSettings,
    ) -> None:
        self._stage, self._validator, self._folder = stage, validator, folder
        rows = feed.guided_rows if stage.guidance else feed.pools.labelled
        self._stepper = Stepper(stage, feed.pictures.augmenter, settings.seed, len(rows))
        self._placement = Placement.of_stage(stage, settings.devices)
        self._workers = input_workers(settings)
        self._checkpoints = Checkpoints(folder.checkpoints(stage.name))
        draw = feed.shapes if stage.source == "shapes" else feed.labelled
        draw = feed.guided if stage.guidance else draw
        self._batches = draw(self._stepper.seed, stage.recipe.batch_size)

    def run(self, start: Variables) -> Variables:
        """Returns the run's best variables if the stage is validated, else its last."""
        stage, steps, placement = self._stage, self._stepper.steps, self._placement
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._explaining_memory())
            stack.enter_context(contextlib.closing(self._checkpoints))
            state = self._first_state(start)
            first, logs = int(state.step), self._folder.logs(stage.name)
            progress = hosts.together(lambda: Progress(stage, first, steps, placement, logs))
            stack.enter_context(contextlib.closing(progress))
            batches = prefetched(self._batches, first, steps, self._workers)
            stack.enter_context(contextlib.closing(batches))
            step = hosts.together(lambda: self._stepper.compiled(state, self._example(), placement))
            asked_to_stop = stack.enter_context(deferred_stop())
            must_stop = hosts.polled(asked_to_stop)
            for last, stop in _spans(first, steps, stage.recipe.checkpoints):
                numbers = range(last + 1, stop + 1)
                state = self._advance(step, state, batches, numbers, progress, must_stop)
                self._keep(state, stop, progress)
                if any(hosts.from_each(asked_to_stop)):
                    progress.stopped(int(state.step))
                    if not asked_to_stop():
                        raise Stopped(signal.SIGTERM)
                    break
        if stage.source == "pictures":
            return hosts.from_lead(lambda: load_variables(self._folder.weights))
        return placement.fetched(state.variables)

    def _first_state(self, start: Variables) -> State:
        shapes = jax.eval_shape(self._stepper.start, start)
        like = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), shapes)
        if saved := hosts.from_lead(lambda: self._checkpoints.restore(like)):
            return self._placement.put(saved)
        return self._stepper.placed_start(start, self._placement)

    def _example(self) -> Any:
        return self._placement.spread(self._batches[0])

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
            state, metrics = step(state, self._placement.spread(next(batches)))
            if pending:
                report(*pending)
            pending = number, metrics
            if must_stop():
                break
        assert pending is not None
        report(*pending)
        return state

    def _keep(self, state: State, planned: int, progress: Progress) -> None:
        if self._placement.mesh.is_multi_process:  # the lead saves it alone
            state = self._placement.fetched(state)
        # A stop validates only where the run would have, or it could keep other weights.
        if (reached := int(state.step)) == planned:
            scores, is_best = self._validate(state, reached, progress)
            hosts.from_lead(lambda: progress.checkpoint(reached, scores, is_best))
        hosts.from_lead(lambda: self._checkpoints.save(reached, state))

    def _validate(
        self, state: State, number: int, progress: Progress
    ) -> tuple[dict[str, float], bool]:
        """The scores of the model and its teacher, and whether either is the best so far."""
        if self._stage.source != "pictures":
            return {}, False
        where = f"{self._stage.name} step {number}"
        keep = functools.partial(keep_if_best, self._folder.weights)
        if not self._validator.examples:
            hosts.from_lead(lambda: keep(state.variables, None, where))
            return {}, False
        candidates = {"validation": (state.variables, where)}
        if state.teacher is not None:
            candidates["validation_of_teacher"] = state.teacher, f"{where}, averaged"
        results = {name: self._validator(variables) for name, (variables, _) in candidates.items()}
        scores = {name: score for name, (score, _) in results.items()}
        self._check_finite(scores, number)
        hosts.from_lead(lambda: progress.preview(number, results["validation"][1]))
        variables, origin = candidates[min(scores, key=scores.__getitem__)]
        return scores, hosts.from_lead(lambda: keep(variables, min(scores.values()), origin))

    def _check_finite(self, values: Mapping[str, float], number: int) -> None:
        for name in sorted(values, key=lambda name: name != "loss"):
            if not math.isfinite(values[name]):
                raise UserError(
                    f"{name} is {values[name]} at {self._stage.name} step {number}; the last good "
                    f"checkpoint stays in {self._folder.path}. Train in a new --workdir with a "
                    f"lower --config.{self._stage.name}.learning_rate"
                )

    @contextlib.contextmanager
    def _explaining_memory(self) -> Iterator[None]:
        try:
            yield
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            name, parts = self._stage.name, self._stage.recipe.accumulation
            raise UserError(
                f"a {name} step does not fit in the device's memory; resume with "
                f"--config.{name}.accumulation={2 * parts} or --config.model.rematerialise=true"
            ) from error


def _spans(first: int, steps: int, count: int) -> Iterator[tuple[int, int]]:
    """The runs of steps between checkpoints, from step `first` on."""
    count = min(count, steps)
    stops = (steps * number // count for number in range(1, count + 1))
    return itertools.pairwise(itertools.chain([first], (stop for stop in stops if stop > first)))
