"""Shapes with their features, and the search for the most similar."""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from recon_jax.compiling import fast_jit

NO_MATCH = -1


class Name(NamedTuple):
    """Of a shape. Near-duplicates share a group."""

    id: str
    category: str
    group: str


@dataclasses.dataclass(frozen=True, eq=False)
class ShapeIndex:
    """N shapes.

    Attributes:
        features: (N, K, D) float16, each of length 1.
        points: (N, P, 3).
        encoder: The fingerprint of the `Describer` that made the features.
        view_side: Of the renderings that they were made from, in pixels.
    """

    names: list[Name]
    features: np.ndarray
    points: np.ndarray
    encoder: str
    view_side: int

    def __len__(self) -> int:
        return len(self.names)

    def to_arrays(self) -> dict[str, np.ndarray]:
        text = json.dumps({"names": self.names, "encoder": self.encoder, "side": self.view_side})
        about = np.frombuffer(text.encode(), np.uint8)
        return {"about": about, "features": self.features, "points": self.points}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        about = json.loads(arrays["about"].tobytes())
        names = [Name(*name) for name in about["names"]]
        return cls(names, arrays["features"], arrays["points"], about["encoder"], about["side"])

    def only(self, numbers: Sequence[int]) -> Self:
        return dataclasses.replace(
            self,
            names=[self.names[number] for number in numbers],
            features=self.features[list(numbers)],
            points=self.points[list(numbers)],
        )

    def joined(self, other: Self) -> Self:
        return dataclasses.replace(
            self,
            names=self.names + other.names,
            features=np.concatenate([self.features, other.features]),
            points=np.concatenate([self.points, other.points]),
        )

    def search(
        self,
        queries: ArrayLike,
        count: int = 1,
        *,
        categories: Sequence[str | None] | None = None,
        skipped_groups: Sequence[str] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The most similar shapes first, with ties going to the earlier.

        Args:
            queries: (B, V, D) features of V views of each object. A shape's similarity is the
                mean over them of the cosine with the nearest of its K features.
            count: How many to find.
            categories: For each object, the only one to search. One that the index lacks, or
                None, searches all.
            skipped_groups: For each object, a group that it must not find.

        Returns:
            (B, count) numbers of shapes, `NO_MATCH` where they run out, and their similarities.
        """
        features, category_of, group_of = self._placed
        nothing = [None] * np.shape(queries)[0]
        wanted, skipped = (
            np.array([numbers.get(name, NO_MATCH) for name in names or nothing], np.int32)
            for numbers, names in zip(self._numbers, (categories, skipped_groups), strict=True)
        )
        count = min(count, len(self))
        found = _searcher()(features, category_of, queries, wanted, count, (group_of, skipped))
        return jax.device_get(found)

    @functools.cached_property
    def _numbers(self) -> tuple[dict[Any, int], dict[Any, int]]:
        """A number for each category, and for each group."""
        return (
            {name.category: number for number, name in enumerate(self.names)},
            {name.group: number for number, name in enumerate(self.names)},
        )

    @functools.cached_property
    def _placed(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        categories, groups = self._numbers
        numbers = np.array([(categories[n.category], groups[n.group]) for n in self.names], "i4")
        return jax.device_put((self.features.astype(np.float32), *numbers.T))


@functools.cache
def _searcher() -> Any:
    """Made on first use, since `fast_jit` starts JAX's backend."""
    return fast_jit(search, static_argnums=4)


def search(
    features: jax.Array,
    category_of: jax.Array,
    queries: jax.Array,
    wanted: jax.Array,
    count: int,
    groups: tuple[jax.Array, jax.Array] | None = None,
) -> tuple[jax.Array, jax.Array]:
    """`ShapeIndex.search` on arrays. `groups` are the shapes', and those that the queries skip."""
    flat = queries.reshape(-1, queries.shape[-1])
    cosines = jnp.matmul(features.reshape(-1, flat.shape[-1]), flat.T, precision="highest")
    by_view = cosines.reshape(*features.shape[:2], *queries.shape[:2]).max(axis=1)
    allowed = (wanted[:, None] == NO_MATCH) | (wanted[:, None] == category_of)
    if groups is not None:
        allowed &= groups[1][:, None] != groups[0]
    similarities, numbers = lax.top_k(jnp.where(allowed, by_view.mean(axis=-1).T, -jnp.inf), count)
    return jnp.where(similarities > -jnp.inf, numbers, NO_MATCH), similarities
