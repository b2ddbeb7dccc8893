"""How every benchmark takes its times and prints them."""

import os
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from statistics import median

_SETTLE_SECONDS = 0.2  # idle OpenMP threads spin for a while, which would slow the next contender


def median_seconds(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 5, round_seconds: float = 0.5
) -> dict[str, float]:
    """Warms each contender up, then lets them take turns, so that all meet the same noise."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for call in contenders.values():
        call()
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(_SETTLE_SECONDS)
            deadline = time.perf_counter() + round_seconds
            while (started := time.perf_counter()) < deadline:
                call()
                times[name].append(time.perf_counter() - started)
    return {name: median(values) for name, values in times.items()}


def against_ours(seconds: Mapping[str, float]) -> list[str]:
    """Each time in milliseconds, with how many times that of "ours" a peer's is."""
    return [
        f"{1000 * value:,.1f} ms" + ("" if name == "ours" else f" ({value / seconds['ours']:.1f}×)")
        for name, value in seconds.items()
    ]


def print_header(columns: Sequence[str], packages: Sequence[str]) -> None:
    """Starts a Markdown table, under a line that says what ran it."""
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    print(f"\n{os.cpu_count()} {platform.machine()} cores; {versions}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
