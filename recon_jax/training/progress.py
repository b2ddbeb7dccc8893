"""Reports a stage's progress to the terminal and to TensorBoard."""

import collections
import contextlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import jax
from tqdm import tqdm

from recon_jax.drawing import Column, draw_sheet
from recon_jax.training.events import EventLog

_MOST_LOGGED_POINTS = 1000


class Progress:
    """A bar with the time left on a terminal, and everywhere a line for each checkpoint."""

    def __init__(self, stage: str, first: int, steps: int, devices: int, logs: Path) -> None:
        self._stage, self._steps = stage, steps
        if first:
            print(f"{stage}: resuming from step {first:,}", flush=True)
        if devices < jax.device_count():
            print(
                f"{stage}: using {devices} of {jax.device_count()} devices; to use all, "
                f"make --config.{stage}.batch_size a multiple of {jax.device_count()}"
            )
        self._bar = tqdm(None, stage, steps, leave=False, initial=first, unit="step", disable=None)
        self._log = EventLog(logs, first + 1)
        self._interval = -(-steps // _MOST_LOGGED_POINTS)
        self._unlogged: dict[str, list[float]] = collections.defaultdict(list)
        self._losses: list[float] = []
        self._timed_from: tuple[int, float] | None = None

    def step(self, number: int, metrics: Mapping[str, float]) -> None:
        """Logs the mean of each metric since it was last logged."""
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
        try:
            self._log.picture(number, "preview", draw_sheet(columns))
        except Exception as error:  # no picture is worth a run
            self._say(f"{self._stage}: no preview of step {number:,} ({error!r})")

    def checkpoint(self, number: int, scores: Mapping[str, float], is_best: bool) -> None:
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
            self._log.close()

    def _say(self, line: str) -> None:
        with tqdm.external_write_mode():
            print(line, flush=True)
