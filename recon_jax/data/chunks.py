"""Ways through a finite list that keep a device busy."""

import collections
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_THREADS = 16


def padded_chunks(items: Sequence[_Item], size: int) -> Iterator[tuple[list[_Item], int]]:
    """Yields `size` items and how many of them are new; the last chunk repeats its last item.

    With one size, a jitted function compiles once.
    """
    for start in range(0, len(items), size):
        chunk = list(items[start : start + size])
        yield chunk + chunk[-1:] * (size - len(chunk)), len(chunk)


def mapped_ahead(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`map` on other threads, which work only a few items ahead."""
    count, pending = thread_count(), collections.deque[Future[_Result]]()
    # Decoding a picture changes the filters of warnings, which threads would leave changed.
    with warnings.catch_warnings(), ThreadPoolExecutor(count) as threads:
        for item in items:
            pending.append(threads.submit(function, item))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def thread_count() -> int:
    """One for each core that this process may use."""
    usable = os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1)
    return min(len(usable), _MOST_THREADS)
