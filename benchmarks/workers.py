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

_LONG_SECONDS = 0.5
_call: Callable[[], Any]
_compile_times: list[float] = []


class Measure(NamedTuple):
    """`gibibytes` is the peak on a device, or else of the whole process, compilation included."""

    seconds: float
    gibibytes: float
    first_result: Any
    compile_seconds: float
    operations: int


class Worker:
    """Starts at once on `build(*arguments)`, which returns the function to time."""

    def __init__(self, build: Callable[..., Callable[[], Any]], *arguments: Any) -> None:
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.started = self.process.submit(_start, build, arguments)


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Which gives its device back when it ends."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def time_compilation() -> None:
    """From here on, this worker adds up the time that JAX takes to lower and compile."""
    import jax

    def note(event: str, seconds: float, **_: Any) -> None:
        if event.endswith(("mlir_module_duration", "backend_compile_duration")):
            _compile_times.append(seconds)

    jax.config.update("jax_enable_compilation_cache", False)
    jax.monitoring.register_event_duration_secs_listener(note)


def measure(workers: Mapping[str, Worker], rounds: int = 4) -> dict[str, Measure]:
    """Lets the workers take turns, so that all meet the same noise, and then ends them."""
    starts = {name: worker.started.result() for name, worker in workers.items()}
    times = {name: own for name, (own, *_) in starts.items()}
    # After a pause, a virtual machine may have to fetch the memory of a long call again, which
    # steady training never does. So those are timed only in their first, unbroken turn.
    for _ in range(rounds if max(map(median, times.values())) < _LONG_SECONDS else 0):
        for name, worker in workers.items():
            time.sleep(SETTLE_SECONDS)
            times[name] += worker.process.submit(_round).result()
    found = {}
    for name, worker in workers.items():
        with worker.process:
            peak = worker.process.submit(_peak).result() / 2**30
        found[name] = Measure(median(times[name]), peak, *starts[name][1:])
    return found


def _start(build: Callable[..., Callable[[], Any]], arguments: tuple) -> tuple:
    global _call
    _call = build(*arguments)
    result = _call()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        _call()  # `torch.compile` records its CUDA graph on the second call
    times = _round() + _round()
    times += _round() if sum(times) < 20 else []
    return times, result, sum(_compile_times), getattr(_call, "operations", 0)


def _round() -> list[float]:
    return one_round(_call)


def _peak() -> int:
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    if jax and (on_device := jax.devices()[0].memory_stats()):
        return on_device["peak_bytes_in_use"]
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
