"""A method's training step and prediction beside its PyTorch twin's, each in its own process.

A step runs from pixels on the host through the optimiser; a prediction, from them to a shape on
the host. On a GPU the twin also runs under `torch.compile` in bfloat16.
"""

import argparse
import dataclasses
import functools
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol
from unittest import mock

import numpy as np

from benchmarks.timing import milliseconds, platform_name, print_header, print_row
from benchmarks.workers import Measure, Worker, in_own_process, measure, time_compilation
from recon_jax.huge_pages import HUGE_PAGES

Timed = Callable[[], Any]
_COLUMNS = ("Work", "Ours", "Of the matrix rate", "Compiling")


class Work(Protocol):
    """A row of the table: a training step on `batch` objects or, if that is 0, a prediction."""

    @property
    def batch(self) -> int: ...

    def agrees(self, ours: Any, twins: Any) -> bool:
        """Whether the two sides' first results are the same."""
        ...


@dataclasses.dataclass(frozen=True)
class Counted:
    """A call, and the operations of its matrix products and convolutions."""

    call: Timed
    operations: int

    def __call__(self) -> Any:
        return self.call()


def our_step(method: Any, stage_name: str, variables: dict, inputs: dict) -> Counted:
    """A gradient counts as two more forward passes, whatever is computed twice to save memory."""
    import jax

    from benchmarks.operation_counts import count_operations
    from recon_jax.data.augment import PixelAugmenter, plain
    from recon_jax.training.devices import Placement
    from recon_jax.training.step import Stepper

    (stage,) = (stage for stage in method.stages() if stage.name == stage_name)
    stepper = Stepper(stage, PixelAugmenter("background"), 0, 30_000)
    placement = Placement.on(jax.devices()[:1], method.settings.devices)
    state = stepper.placed_start(variables, placement)
    step = stepper.compiled(state, placement.spread(inputs), placement)

    def advance() -> jax.Array:
        nonlocal state
        state, metrics = step(state, placement.spread(inputs))
        return metrics["loss"]

    def forward(variables: dict, batch: dict) -> Any:
        batch = batch | {"pictures": plain(batch["pictures"])}
        return stage.loss(variables, batch, jax.random.key(0))

    operations = 3 * count_operations(forward, variables, inputs)
    return Counted(_read_late(advance, jax.default_backend() != "cpu"), operations)


def our_prediction(method: Any, variables: dict, pixels: np.ndarray) -> Counted:
    """From (B, V, S, S, 4) framed views."""
    from benchmarks.operation_counts import count_operations
    from recon_jax.data.augment import plain
    from recon_jax.data.front_end import FrontEnd
    from recon_jax.inference.predictor import Predictor

    predictor = Predictor(method, variables, FrontEnd(method.settings.encoder, {}))
    categories, counts = [None] * len(pixels), [pixels.shape[1]]
    return Counted(
        lambda: getattr(next(predictor(pixels, categories, counts)).prediction, method.truth),
        count_operations(lambda v, x: method.reconstruct(v, plain(x)), variables, pixels),
    )


def fastest(function: Callable, compiled: bool, device: str) -> Callable:
    """A twin's function, with cuDNN's search for the best algorithms."""
    import torch

    torch.backends.cudnn.benchmark = True
    if not compiled:
        return function
    return torch.compile(torch.autocast(device, torch.bfloat16)(function), mode="reduce-overhead")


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


def _read_late(advance: Timed, is_queued: bool) -> Timed:
    """On an accelerator, queues a step before reading the last one's loss, as training does."""
    pending = [advance()] if is_queued else []

    def step() -> float:
        pending.append(advance())
        return float(pending.pop(0))

    return step


def compare(works: Sequence[Work], write_weights: Callable, ours: Callable, twin: Callable) -> None:
    """Prints the table. The sides take a work and the path that `write_weights` has written."""
    parser = argparse.ArgumentParser()
    parser.add_argument("rows", nargs="*", default=[""], help="words of the rows to run (all)")
    rows = parser.parse_args().rows
    works = [work for work in works if any(words in str(work) for words in rows)]
    on_gpu = platform_name() == "gpu"
    sides: dict[str, tuple] = {"Ours": (_with_compile_time, ours)}
    if platform_name() != "tpu":  # PyTorch would run on its host
        sides["Twin"] = twin, False, "cuda" if on_gpu else "cpu"
    if on_gpu:
        sides["Twin, compiled in bfloat16"] = twin, True, "cuda"
    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch, "weights")
        in_own_process(write_weights, weights)
        note = f"matrix products at {matrix_rate() / 1e9:,.0f} GFLOP/s"
        print_header([*_COLUMNS, *list(sides)[1:]], ["jax", "torch"], note)
        for work in works:
            _report(work, measure(_start(work, weights, sides)))


@functools.cache
def matrix_rate() -> float:
    """Operations a second in a large product, in the type that the models compute in."""
    (found,) = measure({"product": Worker(_product)}).values()
    return found.operations / found.seconds


def _product() -> Counted:
    import jax

    from recon_jax.compiling import fast_jit
    from recon_jax.methods.compute import usual_dtype

    side = 2048 if jax.default_backend() == "cpu" else 8192
    square = jax.random.normal(jax.random.key(0), (side, side), usual_dtype())
    product = fast_jit(jax.numpy.matmul)
    return Counted(lambda: bool(product(square, square).block_until_ready().size), 2 * side**3)


def _with_compile_time(work: Work, weights: Path, build: Callable) -> Timed:
    time_compilation()
    return build(work, weights)


def _start(work: Work, weights: Path, sides: dict[str, tuple]) -> dict[str, Worker]:
    """Every side's step gets huge pages, as `recon-jax train` does. Predictions get none."""
    workers = {}
    with mock.patch.dict(os.environ, HUGE_PAGES if work.batch else {}):
        for name, (build, *rest) in sides.items():
            workers[name] = Worker(build, work, weights, *rest)
            workers[name].started.result()  # alone, so that its compilation is timed fairly
    return workers


def _report(work: Work, found: dict[str, Measure]) -> None:
    own, cells = found["Ours"], []
    for name, each in found.items():
        assert work.agrees(own.first_result, each.first_result), (name, str(work))
        ratio = "" if each is own else f" ({each.seconds / own.seconds:.2f}×)"
        cells.append(f"{milliseconds(each.seconds)}{ratio}, {each.gibibytes:.2f} GiB")
    share = own.operations / own.seconds / matrix_rate()
    print_row([work, cells[0], f"{share:.0%}", f"{own.compile_seconds:.1f} s", *cells[1:]])
