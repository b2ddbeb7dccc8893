"""The searches behind kNN and ball query, for (Q, D) queries among (N, D) points.

They keep the queries on the last axis, along which a CPU vectorises.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from recon_jax.ops._clouds import lowest_number, padded, squared_distance

_QUERIES_AT_ONCE = 128  # keeps memory linear in the points
_POINTS_IN_A_BLOCK, _BLOCKS_IN_A_BLOCK = 4, 4
_WORD = 32
_LARGEST_FLOAT_BITS = 0x7F7FFFFF


def nearest_by_sorting(queries: jax.Array, points: jax.Array, k: int) -> jax.Array:
    """(Q, k) indices, for accelerators and for a large k."""

    def search(rows: jax.Array) -> jax.Array:
        return lax.top_k(-squared_distance(rows[..., None], points.T[:, None]), k)[1].T

    return _in_turns(search, queries)


def nearest_by_blocks(queries: jax.Array, points: jax.Array, k: int) -> jax.Array:
    """The same, for CPUs.

    The k nearest points lie in the k blocks whose own nearest points are nearest, and the same
    holds for blocks of blocks. So each level chooses among a few times k candidates.
    """
    sizes, span = [_POINTS_IN_A_BLOCK], _POINTS_IN_A_BLOCK
    while len(points) >= 2 * k * span * _BLOCKS_IN_A_BLOCK:
        sizes, span = [*sizes, _BLOCKS_IN_A_BLOCK], span * _BLOCKS_IN_A_BLOCK
    points = padded(points, span)

    def search(rows: jax.Array) -> jax.Array:
        def nearest_in(block: jax.Array) -> jax.Array:
            return functools.reduce(jnp.minimum, [_bits(rows, point) for point in block])

        levels = [jax.vmap(nearest_in)(points.reshape(-1, sizes[0], len(rows))).view(jnp.float32)]
        for size in sizes[1:]:
            levels.append(levels[-1].reshape(-1, size, rows.shape[1]).min(axis=1))
        numbers = jnp.arange(len(levels[-1]), dtype=jnp.int32)[:, None]
        for level, size in zip(levels[::-1], sizes[::-1], strict=True):
            if level is not levels[-1]:
                level = jnp.take_along_axis(level, numbers, axis=0, mode="promise_in_bounds")
            chosen = _smallest(level, numbers, min(k, len(level)))
            inside = jnp.arange(size, dtype=jnp.int32)[:, None, None]
            numbers = (chosen * size + inside).reshape(-1, rows.shape[1])
        found = [row.at[numbers].get(mode="promise_in_bounds") for row in points.T]
        return _smallest(_bits(found, rows).view(jnp.float32), numbers, k)

    return _in_turns(search, queries)


def first_inside(queries: jax.Array, points: jax.Array, limit: jax.Array, k: int) -> jax.Array:
    """(Q, k) indices of the first points whose squared distance is below `limit`, then −1.

    Each point is one bit, so counting bits finds the word that holds a ball's nth point, and then
    its place in that word.
    """
    blocks = padded(points, _WORD).reshape(-1, _WORD, points.shape[1])
    slots = jnp.arange(k, dtype=jnp.int32)[:, None]

    def search(rows: jax.Array) -> jax.Array:
        def word_of(block: jax.Array) -> jax.Array:
            inside = [squared_distance(rows, point) < limit for point in block]
            bits = (jnp.where(x, jnp.uint32(1 << place), 0) for place, x in enumerate(inside))
            return functools.reduce(jnp.bitwise_or, bits)

        def count(total: jax.Array, word: jax.Array) -> tuple[jax.Array, jax.Array]:
            return total + _ones(word), total

        words = jax.vmap(word_of)(blocks)
        total, before = lax.scan(count, jnp.zeros(rows.shape[1], jnp.int32), words)
        at = functools.partial(jnp.take_along_axis, axis=0, mode="promise_in_bounds")

        def narrow(number: jax.Array, step: jax.Array) -> tuple[jax.Array, None]:
            further = jnp.minimum(number + step, len(words) - 1)
            return jnp.where(at(before, further) <= slots, further, number), None

        steps = 1 << jnp.arange(len(words).bit_length(), dtype=jnp.int32)[::-1]
        number, _ = lax.scan(narrow, jnp.zeros((k, rows.shape[1]), jnp.int32), steps)
        word, rank, place = at(words, number), slots - at(before, number), jnp.uint32(0)
        for step in (16, 8, 4, 2, 1):
            place += jnp.where(_ones(word << (_WORD - place - step)) <= rank, jnp.uint32(step), 0)
        return jnp.where(slots < total, number * _WORD + place.astype(jnp.int32), -1)

    return _in_turns(search, queries)


def _in_turns(search: Callable[[jax.Array], jax.Array], queries: jax.Array) -> jax.Array:
    """Maps a function from (D, Q) to (k, Q) over runs of the queries, and returns (Q, k)."""
    count, size = len(queries), min(len(queries), _QUERIES_AT_ONCE)
    turns = padded(queries, size).reshape(-1, size, queries.shape[1]).swapaxes(1, 2)
    # A run arrives as the carry, since a CPU does not vectorise over a slice that a loop takes.
    _, found = lax.scan(lambda rows, after: (after, search(rows)), turns[0], jnp.roll(turns, -1, 0))
    return found.swapaxes(1, 2).reshape(-1, found.shape[1])[:count]


def _smallest(values: jax.Array, numbers: jax.Array, k: int) -> jax.Array:
    """The `numbers` of the k smallest of (N, Q) finite values, with ties going to the lower."""

    def take(values: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        number = lowest_number(values > values.min(axis=0), numbers)
        return jnp.where(numbers == number, jnp.inf, values), number

    return lax.scan(take, values, length=k)[1]


def _bits(first: jax.Array | list[jax.Array], second: jax.Array) -> jax.Array:
    """Of squared distances, which are ordered as their bits are. Infinity becomes finite."""
    return jnp.minimum(squared_distance(first, second).view(jnp.uint32), _LARGEST_FLOAT_BITS)


def _ones(words: jax.Array) -> jax.Array:
    return lax.population_count(words).astype(jnp.int32)
