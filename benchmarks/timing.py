"""How every benchmark takes its times and prints them."""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from statistics import median
from typing import Any

import cpuinfo

SETTLE_SECONDS = 0.2  # idle OpenMP threads spin for a while, which would slow the next contender
_ROUND_SECONDS = 0.5


def one_round(call: Callable[[], object]) -> list[float]:
    """The seconds that each of one or more calls took."""
    times, deadline = [], time.perf_counter() + _ROUND_SECONDS
    while (started := time.perf_counter()) < deadline:
        call()
        times.append(time.perf_counter() - started)
    return times


def median_seconds(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 5
) -> dict[str, float]:
    """Warms each contender up, then lets them take turns, so that all meet the same noise."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for call in contenders.values():
        call()
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(SETTLE_SECONDS)
            times[name] += one_round(call)
    return {name: median(values) for name, values in times.items()}


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{2 if seconds < 0.001 else 1 if seconds < 0.1 else 0}f} ms"


def against_ours(seconds: Mapping[str, float]) -> list[str]:
    """Each time, with how many times that of "ours" a peer's is."""
    return [
        milliseconds(value) + ("" if name == "ours" else f" ({value / seconds['ours']:.1f}×)")
        for name, value in seconds.items()
    ]


def compile_timed(jitted: Any, *arguments: Any) -> tuple[Any, list[str]]:
    """The compiled function, and the cells of its temporaries and of its compilation's time."""
    started = time.perf_counter()
    compiled = jitted.lower(*arguments).compile()
    seconds, memory = time.perf_counter() - started, compiled.memory_analysis().temp_size_in_bytes
    return compiled, [f"{memory / 2**20:.1f} MiB", f"{seconds:.1f} s"]


def platform_name() -> str:
    """What JAX finds: "cpu", "gpu" or "tpu"."""
    return _device()[0]


@functools.cache
def _device() -> list[str]:
    """Asks in another process, so that this one loads no framework and holds no device."""
    code = "import jax; d = jax.devices()[0]; print(d.platform, d.device_kind)"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip().split(" ", 1)


def print_header(columns: Sequence[str], packages: Sequence[str], note: str = "") -> None:
    """Starts a Markdown table, under a line that says what ran it."""
    cpu = cpuinfo.get_cpu_info()
    widest = (name for name in ("avx512f", "avx2") if name in cpu.get("flags", ()))
    host = f"{os.cpu_count()} cores of {cpu['brand_raw']} ({next(widest, cpu['arch'])})"
    hardware = host if platform_name() == "cpu" else f"One {_device()[1]} with {host}"
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    print(f"\n{'; '.join(filter(None, [hardware, versions, note]))}.\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
