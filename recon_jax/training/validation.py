"""Scores weights on the validation split, and keeps the best."""

import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from recon_jax import hosts, ops
from recon_jax.compiling import fast_jit
from recon_jax.data.chunks import padded_chunks
from recon_jax.data.clutter import Backgrounds
from recon_jax.data.dataset import Dataset, Row
from recon_jax.data.front_end import FrontEnd
from recon_jax.drawing import Column
from recon_jax.methods.base import Batch, Method, RunSettings, Variables, grid_iou
from recon_jax.metrics import PROTOCOL
from recon_jax.training.devices import Placement
from recon_jax.training.run_folder import load_metadata, save_variables

_CHUNK = 16
_PREVIEWED = 4


class _Chunk(NamedTuple):
    """`real` of its examples are not padding. `shown` gives those to draw, with their numbers."""

    pictures: jax.Array | np.ndarray
    others: dict[str, np.ndarray]
    real: int
    shown: dict[int, tuple[int, Column]]


class Validator:
    """Holds up to `config.data.validation_pictures` pictures, the same number of each object.

    Each process scores its own share of them, on all its devices.

    Attributes:
        examples: How many there are, each with as many views as a training example.
    """

    def __init__(
        self,
        method: Method,
        dataset: Dataset,
        front_end: FrontEnd,
        backgrounds: Backgrounds,
        retrieved: Callable[[jax.Array], np.ndarray] | None = None,
    ) -> None:
        """`retrieved` gives the (B, P, 3) shapes that the front end's (B, V, ...) pictures find."""
        settings = method.settings
        rows = dataset.rows_with(method.truth, "validation", settings.data.category)
        views = settings.data.views
        most = max(1, settings.data.validation_pictures // views)
        rows = rows[:: math.ceil(len(rows) / most) or 1]
        examples = [
            (row, np.arange(number * views, (number + 1) * views) % row.views)
            for row in rows
            for number in range(min(max(1, row.views // views), most // len(rows)))
        ]
        self.examples = len(examples)
        self._placement = placement = Placement.on(jax.local_devices(), settings.devices)
        self._score = fast_jit(lambda kept, batch: _scores(method, placement.gathered(kept), batch))
        size = -(-_CHUNK // placement.mesh.size) * placement.mesh.size
        shown = np.linspace(0, len(examples), _PREVIEWED, endpoint=False).astype(int)
        # Tokens are small and slow to make; standardised pictures are large and quick.
        self._front_end, self._keeps_tokens = front_end, settings.encoder.frozen
        self._chunks: list[_Chunk] = []
        drawn = _drawn(dataset, examples, settings, backgrounds)
        own = itertools.islice(enumerate(drawn), jax.process_index(), None, jax.process_count())
        for chunk, count in padded_chunks(list(own), size):
            pixels = np.stack([views for _, (_, views) in chunk])
            truths = [dataset.truth(method.truth, row, PROTOCOL.points) for _, (row, _) in chunk]
            columns = {
                place: (number, Column(pixels[place, 0].copy(), {"truth": truths[place]}))
                for place, (number, _) in enumerate(chunk[:count])
                if number in shown
            }
            pictures = front_end(pixels)
            others: dict[str, np.ndarray] = {method.truth: np.stack(truths)}
            if retrieved:
                others["retrieved"] = retrieved(pictures)
            kept = pictures if self._keeps_tokens else pixels
            self._chunks.append(_Chunk(kept, others, count, columns))

    def __call__(self, variables: Variables) -> tuple[float, list[Column]]:
        """The mean score, lower being better, and a few predictions to draw."""
        totals, shares = zip(*hosts.from_each(lambda: self._own_share(variables)), strict=True)
        columns = {number: column for share in shares for number, column in share.items()}
        return sum(totals) / self.examples, [columns[number] for number in sorted(columns)]

    def _own_share(self, variables: Variables) -> tuple[float, dict[int, Column]]:
        variables, total, columns = self._placement.put(variables), 0.0, {}
        for kept, others, real, shown in self._chunks:
            pictures = kept if self._keeps_tokens else self._front_end(np.asarray(kept))
            batch = self._placement.spread({"pictures": pictures, **others})
            scores, shapes = self._score(variables, batch)
            total += float(np.asarray(scores)[:real].sum())
            for place, (number, (pixels, truth)) in shown.items():
                columns[number] = Column(pixels, {"prediction": np.asarray(shapes)[place]} | truth)
        return total, columns


def _drawn(
    dataset: Dataset,
    examples: list[tuple[Row, np.ndarray]],
    settings: RunSettings,
    backgrounds: Backgrounds,
) -> Iterator[tuple[Row, np.ndarray]]:
    """Each example's (V, S, S, 4) pixels, which are the same whatever the devices."""
    rng = np.random.default_rng(0)
    for chunk, count in padded_chunks(examples, _CHUNK):
        encoded = [[dataset.record(row).views[view] for view in own] for row, own in chunk]
        pixels = np.stack([list(map(settings.pictures.pixels, each)) for each in encoded])
        for number in np.flatnonzero(rng.random(_CHUNK) < settings.data.clutter):
            pixels[number] = [backgrounds.behind(view, rng) for view in pixels[number]]
        yield from zip((row for row, _ in chunk[:count]), map(np.copy, pixels), strict=False)


def _scores(method: Method, variables: Variables, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """(B,) Chamfers or 100 × (1 − IoU), and the predicted shapes."""
    prediction = method.reconstruct(variables, batch["pictures"], batch.get("retrieved"))
    shapes = getattr(prediction, method.truth)
    if method.truth == "voxels":
        return 100 * (1 - grid_iou(shapes, batch["voxels"])), shapes
    return 100 * ops.chamfer_distance(shapes, batch["points"]), shapes


def keep_if_best(path: Path, variables: Variables, score: float | None, origin: str) -> bool:
    """Replaces the weights at `path` if these score better, or if there is nothing to score on."""
    if score is None:
        save_variables(path, variables, origin=origin)
    elif not path.exists() or score < float(load_metadata(path)["validation"]):
        save_variables(path, variables, origin=origin, validation=repr(score))
    else:
        return False
    return True
