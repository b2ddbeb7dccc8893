"""How every benchmark takes its times and prints them."""

import functools
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from statistics import median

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


def against_ours(seconds: Mapping[str, float], digits: int = 1) -> list[str]:
    """Each time in milliseconds, with how many times that of "ours" a peer's is."""
    return [
        f"{1000 * value:,.{digits}f} ms"
        + ("" if name == "ours" else f" ({value / seconds['ours']:.1f}×)")
        for name, value in seconds.items()
    ]


@functools.cache
def gpu_name() -> str | None:
    """Asks in another process, so that this one loads no framework and holds no GPU memory."""
    code = "import jax; d = jax.devices()[0]; print(d.device_kind if d.platform == 'gpu' else '')"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip() or None


def print_header(columns: Sequence[str], packages: Sequence[str]) -> None:
    """Starts a Markdown table, under a line that says what ran it."""
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    print(f"\n{gpu_name() or f'{os.cpu_count()} {platform.machine()} cores'}; {versions}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
