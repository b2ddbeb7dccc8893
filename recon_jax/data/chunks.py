"""Batches of one fixed size over a finite list, so that a jitted function compiles once."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")


def padded_chunks(items: Sequence[_Item], size: int) -> Iterator[tuple[list[_Item], int]]:
    """Yields `size` items and how many of them are new; the last chunk repeats its last item."""
    for start in range(0, len(items), size):
        chunk = list(items[start : start + size])
        yield chunk + chunk[-1:] * (size - len(chunk)), len(chunk)
