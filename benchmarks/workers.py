"""Contenders in processes of their own, so that each has its own peak memory."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any, NamedTuple

from benchmarks.timing import SETTLE_SECONDS, one_round

_call: Callable[[], Any]


class Measure(NamedTuple):
    """`gibibytes` is the peak on a GPU, or else of the whole process, compilation included."""

    seconds: float
    gibibytes: float
    first_result: Any


class Worker:
    """Starts at once on `build(*arguments)`, which returns the function to time."""

    def __init__(self, build: Callable[..., Callable[[], Any]], *arguments: Any) -> None:
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.started = self.process.submit(_start, build, arguments)


def measure(workers: Mapping[str, Worker], rounds: int = 5) -> dict[str, Measure]:
    """Lets the workers take turns, so that all meet the same noise, and then ends them."""
    starts = {name: worker.started.result() for name, worker in workers.items()}
    times: dict[str, list[float]] = {name: [] for name in workers}
    for _ in range(rounds):
        for name, worker in workers.items():
            time.sleep(SETTLE_SECONDS)
            times[name] += worker.process.submit(_round).result()
    found = {}
    for name, worker in workers.items():
        with worker.process:
            found[name] = Measure(
                median(times[name]), worker.process.submit(_peak).result() / 2**30, starts[name]
            )
    return found


def _start(build: Callable[..., Callable[[], Any]], arguments: tuple) -> Any:
    global _call
    _call = build(*arguments)
    result = _call()
    _call()  # `torch.compile` records its CUDA graph on the second call
    return result


def _round() -> list[float]:
    return one_round(_call)


def _peak() -> int:
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    if jax and (on_device := jax.devices()[0].memory_stats()):
        return on_device["peak_bytes_in_use"]
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
