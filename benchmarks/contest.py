"""A method's training step and prediction beside its PyTorch twin's, each in its own process.

A step runs from pixels on the host through the optimiser; a prediction, from them to a shape on
the host. On a GPU the twin also runs under `torch.compile` in bfloat16.
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol
from unittest import mock

import numpy as np

from benchmarks.timing import gpu_name, print_header, print_row
from benchmarks.workers import Worker, measure
from recon_jax.huge_pages import HUGE_PAGES

Timed = Callable[[], Any]


class Work(Protocol):
    """A row of the table: a training step on `batch` objects or, if that is 0, a prediction."""

    @property
    def batch(self) -> int: ...

    def agrees(self, ours: Any, twins: Any) -> bool:
        """Whether the two sides' first results are the same."""
        ...


def our_step(method: Any, variables: dict, inputs: dict[str, np.ndarray]) -> Timed:
    import jax

    from recon_jax.data.augment import PixelAugmenter
    from recon_jax.training.devices import place
    from recon_jax.training.step import Stepper

    stepper = Stepper(method.stages()[-1], PixelAugmenter("background"), 0, 30_000)
    placement = place(len(inputs["pictures"]))
    state = stepper.placed_start(variables, placement)
    step = stepper.compiled(state, inputs, placement)

    def advance() -> jax.Array:
        nonlocal state
        state, metrics = step(state, jax.device_put(inputs, placement.batch))
        return metrics["loss"]

    return _read_late(advance, jax.default_backend() == "gpu")


def twin_step(loss: Callable, optimiser: Any, inputs: dict[str, np.ndarray], device: str) -> Timed:
    import torch

    from benchmarks.twins import Later

    batch = {name: torch.from_numpy(x) for name, x in inputs.items()}
    if device == "cuda":
        batch = {name: x.pin_memory() for name, x in batch.items()}

    def advance() -> Later:
        optimiser.zero_grad()
        value = loss(**{name: x.to(device, non_blocking=True) for name, x in batch.items()})
        value.backward()
        optimiser.step()
        return Later(value)

    return _read_late(advance, device == "cuda")


def _read_late(advance: Timed, on_gpu: bool) -> Timed:
    """On a GPU, queues a step before reading the last one's loss, as the training loop does."""
    pending = [advance()] if on_gpu else []

    def step() -> float:
        pending.append(advance())
        return float(pending.pop(0))

    return step


def compare(works: Sequence[Work], write_weights: Callable, ours: Callable, twin: Callable) -> None:
    """Prints the table. The sides take a work and the path that `write_weights` has written."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    device = "cuda" if gpu_name() else "cpu"
    sides: dict[str, tuple] = {"Ours": (ours,), "Twin": (twin, False, device)}
    if gpu_name():
        sides["Twin, compiled in bfloat16"] = twin, True, device
    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch, "weights")
        measure({"weights": Worker(write_weights, weights)}, rounds=1)
        print_header(["Work", *sides], ["jax", "torch"])
        started: Any = (_start(work, weights, sides) for work in works)
        if gpu_name():  # its host has the cores to compile everything at once, before any timing
            started = list(started)
            for workers in started:
                for worker in workers.values():
                    worker.started.result()
        for work, workers in zip(works, started, strict=True):
            _report(work, workers)


def _start(work: Work, weights: Path, sides: dict[str, tuple]) -> dict[str, Worker]:
    """Every side's step gets huge pages, as `recon-jax train` does. Predictions get none."""
    with mock.patch.dict(os.environ, HUGE_PAGES if work.batch else {}):
        return {name: Worker(build, work, weights, *rest) for name, (build, *rest) in sides.items()}


def _report(work: Work, workers: dict[str, Worker]) -> None:
    found = measure(workers)
    own, cells = found["Ours"], []
    for name, each in found.items():
        assert work.agrees(own.first_result, each.first_result), (name, str(work))
        ratio = "" if each is own else f" ({each.seconds / own.seconds:.1f}×)"
        cells.append(f"{1000 * each.seconds:,.1f} ms{ratio}, {each.gibibytes:.2f} GiB")
    print_row([work, *cells])
