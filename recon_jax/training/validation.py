"""Scores weights on the validation split, and keeps the best."""

import functools
import math
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from recon_jax import ops
from recon_jax.compiling import fast_jit
from recon_jax.data.chunks import padded_chunks
from recon_jax.data.clutter import Backgrounds
from recon_jax.data.dataset import Dataset
from recon_jax.data.front_end import FrontEnd
from recon_jax.drawing import Column
from recon_jax.methods.base import Batch, Method, Variables, grid_iou
from recon_jax.metrics import PROTOCOL
from recon_jax.training.devices import place
from recon_jax.training.run_folder import load_metadata, save_variables

_CHUNK = 16
_PREVIEWED = 4


class Validator:
    """Holds up to `config.data.validation_pictures` pictures, the same number of each object.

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
        settings, rng = method.settings, np.random.default_rng(0)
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
        self._placement, self._score = place(_CHUNK), fast_jit(functools.partial(_scores, method))
        self._shown: dict[int, Column] = {}
        shown = np.linspace(0, len(examples), _PREVIEWED, endpoint=False).astype(int)
        # Tokens are small and slow to make; standardised pictures are large and quick.
        self._front_end, self._keeps_tokens = front_end, settings.encoder.frozen
        self._chunks: list[tuple[jax.Array | np.ndarray, dict[str, np.ndarray], int]] = []
        for chunk, count in padded_chunks(examples, _CHUNK):
            encoded = [[dataset.record(row).views[view] for view in own] for row, own in chunk]
            pixels = np.stack([list(map(settings.pictures.pixels, each)) for each in encoded])
            for number in np.flatnonzero(rng.random(_CHUNK) < settings.data.clutter):
                pixels[number] = [backgrounds.behind(view, rng) for view in pixels[number]]
            truths = [dataset.truth(method.truth, row, PROTOCOL.points) for row, _ in chunk]
            for own in set(shown - _CHUNK * len(self._chunks)) & set(range(count)):
                column = Column(pixels[own, 0].copy(), {"truth": truths[own]})
                self._shown[_CHUNK * len(self._chunks) + own] = column
            pictures = front_end(pixels)
            others: dict[str, np.ndarray] = {method.truth: np.stack(truths)}
            if retrieved:
                others["retrieved"] = retrieved(pictures)
            self._chunks.append((pictures if self._keeps_tokens else pixels, others, count))

    def __call__(self, variables: Variables) -> tuple[float, list[Column]]:
        """The mean score, lower being better, and a few predictions to draw."""
        variables, total, columns = jax.device_put(variables, self._placement.state), 0.0, []
        for number, (kept, others, count) in enumerate(self._chunks):
            pictures = kept if self._keeps_tokens else self._front_end(np.asarray(kept))
            batch = jax.device_put({"pictures": pictures, **others}, self._placement.batch)
            scores, shapes = self._score(variables, batch)
            total += float(np.asarray(scores)[:count].sum())
            for example, (pixels, truth) in sorted(self._shown.items()):
                if example // _CHUNK == number:
                    predicted = {"prediction": np.asarray(shapes)[example % _CHUNK]}
                    columns.append(Column(pixels, predicted | truth))
        return total / self.examples, columns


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
