"""Reports a stage's progress to the terminal and to TensorBoard."""

import collections
import contextlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import jax
from tqdm import tqdm

from recon_jax import hosts
from recon_jax.drawing import Column, draw_sheet
from recon_jax.methods.base import TrainStage
from recon_jax.training.devices import Placement, nearest_multiples
from recon_jax.training.events import EventLog

_MOST_LOGGED_POINTS = 1000


class Progress:
    """A bar with the time left on a terminal, and everywhere a line for each checkpoint."""

    def __init__(
        self, stage: TrainStage, first: int, steps: int, placement: Placement, logs: Path
    ) -> None:
        """Of several processes, only the lead's shows or writes anything."""
        name = stage.name
        self._stage, self._steps = name, steps
        if first:
            print(f"{name}: resuming from step {first:,}", flush=True)
        if (used := placement.mesh.size) < (count := jax.device_count()):
            sizes = nearest_multiples(stage.recipe.batch_size, count * stage.recipe.accumulation)
            print(
                f"{name}: using {used} of {count} devices; to use all, make "
                f"--config.{name}.batch_size {sizes}"
            )
        hidden = None if hosts.is_lead() else True
        self._bar = tqdm(None, name, steps, leave=False, initial=first, unit="step", disable=hidden)
        self._log = EventLog(logs, first + 1) if hosts.is_lead() else None
        self._interval = -(-steps // _MOST_LOGGED_POINTS)
        self._unlogged: dict[str, list[float]] = collections.defaultdict(list)
        self._losses: list[float] = []
        self._timed_from: tuple[int, float] | None = None

    def step(self, number: int, metrics: Mapping[str, float]) -> None:
        """Logs the mean of each metric since it was last logged."""
        if self._log is None:
            return
        self._timed_from = self._timed_from or (number, time.monotonic())  # after compilation
        self._losses.append(metrics["loss"])
        for name, value in metrics.items():
            self._unlogged[name].append(value)
        if number % self._interval == 0:
            self._log.scalars(number, {name: fmean(each) for name, each in self._unlogged.items()})
            self._unlogged.clear()
        self._bar.set_postfix_str(f"loss {metrics['loss']:.4f}", refresh=False)
        self._bar.update()

    def preview(self, number: int, columns: Sequence[Column]) -> None:
        assert self._log is not None
        try:
            self._log.picture(number, "preview", draw_sheet(columns))
        except Exception as error:  # no picture is worth a run
            self._say(f"{self._stage}: no preview of step {number:,} ({error!r})")

    def checkpoint(self, number: int, scores: Mapping[str, float], is_best: bool) -> None:
        assert self._log is not None
        self._log.scalars(number, scores)
        self._log.flush()
        parts = [f"loss {fmean(self._losses):.4f}"]
        parts += [f"{name.replace('_', ' ')} {score:.2f}" for name, score in scores.items()]
        parts += ["best so far"] if is_best else []
        if self._timed_from and self._timed_from[0] < number < self._steps:
            pace = (time.monotonic() - self._timed_from[1]) / (number - self._timed_from[0])
            parts.append(f"{tqdm.format_interval(pace * (self._steps - number))} left")
        self._losses.clear()
        self._say(f"{self._stage} {number:,}/{self._steps:,}: {', '.join(parts)}")

    def stopped(self, number: int) -> None:
        self._say(f"{self._stage}: saved step {number:,} before stopping")

    def close(self) -> None:
        self._bar.close()
        with contextlib.suppress(OSError):  # a full disk has been reported already
            if self._log:
                self._log.close()

    def _say(self, line: str) -> None:
        with tqdm.external_write_mode():
            print(line, flush=True)
