"""Lets Ctrl-C and SIGTERM wait until work has reached a point at which it can be saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Stopped(KeyboardInterrupt):
    """A signal, which unwinds the program as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def stop_now(number: int, _: Any = None) -> None:
    raise Stopped(number)


@contextlib.contextmanager
def handling_stops(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Only the main thread gets signals. One that the caller ignores stays ignored."""
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if is_main}
    earlier = {n: old for n, old in earlier.items() if old not in (signal.SIG_IGN, None)}
    for number in earlier:
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number, old in earlier.items():
            signal.signal(number, old)


@contextlib.contextmanager
def deferred_stop() -> Iterator[Callable[[], bool]]:
    """Yields whether a stop was asked for, and raises it at the end, or at a second Ctrl-C."""
    asked: list[int] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in asked:
            stop_now(number)
        asked.append(number)

    with handling_stops(note):
        yield lambda: bool(asked)
    if asked:
        stop_now(asked[0])
