"""Training's pictures: decoded from records, or as a frozen encoder's cached tokens."""

import hashlib
import time
from pathlib import Path
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from data_prep.files import cache_folder, digest, staged
from recon_jax.data import augment
from recon_jax.data.chunks import padded_chunks
from recon_jax.data.dataset import Dataset, Row
from recon_jax.data.front_end import FrontEnd
from recon_jax.data.settings import DataSettings, PictureSettings

_CACHE_VERSION = 1  # raise it when framing, augmentation or an encoder's output changes
_CHUNK = 8


class PictureSource(Protocol):
    augmenter: augment.Augmenter

    def draw(self, row: Row, count: int, rng: np.random.Generator) -> np.ndarray:
        """That many different views of the object, stacked, in the form that `augmenter` takes."""
        ...


class DecodedPictures:
    """Gives (V, S, S, 4) pixels."""

    def __init__(self, dataset: Dataset, settings: PictureSettings, data: DataSettings) -> None:
        self.augmenter: augment.Augmenter = augment.PixelAugmenter(data.augmentation)
        self._dataset, self._settings = dataset, settings

    def draw(self, row: Row, count: int, rng: np.random.Generator) -> np.ndarray:
        views, chosen = self._dataset.record(row).views, rng.choice(row.views, count, replace=False)
        return np.stack([self._settings.pixels(views[view], rng) for view in chosen])


class CachedTokens:
    """Gives (V, 3, T, C) float16 tokens: of each plain picture and two strongly augmented ones.

    The cache covers the train and unlabelled splits whatever their labels, so that every run on
    one dataset with one encoder shares it.
    """

    def __init__(
        self,
        dataset: Dataset,
        settings: PictureSettings,
        front_end: FrontEnd,
        encoder_name: str,
        data: DataSettings,
    ) -> None:
        """Caches the same number of views of each object: as many as fit, or as an example has."""
        self.augmenter: augment.Augmenter = augment.VariantPicker(data.augmentation)
        rows = dataset.training_rows()
        views = max(data.views, data.cached_pictures // len(rows))
        cached = [(row, view) for row in rows for view in range(min(views, row.views))]
        self._slots = {row: (slot - view, view + 1) for slot, (row, view) in enumerate(cached)}

        weights = hashlib.sha256()
        for leaf in jax.tree.leaves(front_end.variables):
            weights.update(np.asarray(leaf).tobytes())
        encoder = encoder_name, weights.hexdigest()
        name = digest(
            _CACHE_VERSION, dataset.fingerprint, settings.model_dump(), encoder, len(cached)
        )
        path = cache_folder() / "features" / f"{name}.npy"
        if not path.exists():
            print(f"Caching the encoder's features of {len(cached):,} pictures in {path}")
            started = time.perf_counter()
            with staged(path) as draft:
                _write_tokens(draft, dataset, cached, settings, front_end)
            print(f"Cached in {time.perf_counter() - started:.0f} s; later runs reuse them")
        self._tokens = np.asarray(np.load(path, mmap_mode="r"))

    def draw(self, row: Row, count: int, rng: np.random.Generator) -> np.ndarray:
        first, cached = self._slots[row]
        return self._tokens[first + rng.choice(cached, count, replace=False)]


@jax.jit
def _variants(number: int, pixels: jax.Array) -> jax.Array:
    keys = jax.random.split(jax.random.key(number))
    return jnp.stack([augment.plain(pixels), *(augment.strong(key, pixels) for key in keys)], 1)


def _write_tokens(
    path: Path,
    dataset: Dataset,
    views: list[tuple[Row, int]],
    settings: PictureSettings,
    front_end: FrontEnd,
) -> None:
    rng = np.random.default_rng(0)
    with path.open("wb") as file, tqdm(None, "features", len(views), disable=None) as progress:
        for number, (chunk, count) in enumerate(padded_chunks(views, _CHUNK)):
            pixels = [settings.pixels(dataset.record(row).views[view], rng) for row, view in chunk]
            tokens = np.asarray(front_end.encode(_variants(number, np.stack(pixels))), "<f2")
            if number == 0:
                shape = (len(views), *tokens.shape[1:])
                header = {"descr": "<f2", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(tokens[:count].tobytes())
            progress.update(count)
