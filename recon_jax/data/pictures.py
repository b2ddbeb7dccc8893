"""Training's pictures: decoded from records, or as a frozen encoder's cached tokens."""

import hashlib
import time
from pathlib import Path
from typing import Protocol

import filelock
import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from data_prep.files import cache_folder, digest, staged
from recon_jax.data import augment
from recon_jax.data.chunks import padded_chunks
from recon_jax.data.clutter import Backgrounds
from recon_jax.data.dataset import Dataset, Row
from recon_jax.data.front_end import FrontEnd
from recon_jax.data.settings import DataSettings, PictureSettings

_CACHE_VERSION = 1  # raise it when framing, augmentation or an encoder's output changes
_CHUNK = 8
_VARIANTS = 3


class PictureSource(Protocol):
    augmenter: augment.Augmenter

    def views(self, row: Row) -> int:
        """How many of the object's views it has."""
        ...

    def take(self, row: Row, view: int, cluttered: bool, rng: np.random.Generator) -> np.ndarray:
        """One of them, in the form that `augmenter` takes."""
        ...


class DecodedPictures:
    """Gives (S, S, 4) pixels."""

    def __init__(
        self,
        dataset: Dataset,
        settings: PictureSettings,
        data: DataSettings,
        backgrounds: Backgrounds,
    ) -> None:
        self.augmenter: augment.Augmenter = augment.PixelAugmenter(data.augmentation)
        self.dataset, self.settings, self.backgrounds = dataset, settings, backgrounds

    def views(self, row: Row) -> int:
        return row.views

    def take(self, row: Row, view: int, cluttered: bool, rng: np.random.Generator) -> np.ndarray:
        pixels = self.settings.pixels(self.dataset.record(row).views[view], rng)
        return self.backgrounds.behind(pixels, rng) if cluttered else pixels


class CachedTokens:
    """Gives (3, T, C) float16 tokens: of the plain picture and two strongly augmented ones.

    Clean and cluttered pictures have a cache each. A cache covers the train and unlabelled splits
    whatever their labels, so that every run on one dataset with one encoder shares it.
    """

    def __init__(
        self, decoded: DecodedPictures, front_end: FrontEnd, encoder_name: str, data: DataSettings
    ) -> None:
        """Caches the same number of views of each object: as many as fit, or as an example has."""
        self.augmenter: augment.Augmenter = augment.VariantPicker(data.augmentation)
        rows = decoded.dataset.training_rows()
        views = max(data.views, data.cached_pictures // len(rows))
        cached = [(row, view) for row in rows for view in range(min(views, row.views))]
        self._slots = {row: (slot - view, view + 1) for slot, (row, view) in enumerate(cached)}

        weights = hashlib.sha256()
        for leaf in jax.tree.leaves(front_end.variables):
            weights.update(np.asarray(leaf).tobytes())
        encoder = encoder_name, weights.hexdigest()
        pictures = decoded.dataset.fingerprint, decoded.settings.model_dump()
        self._tokens = {}
        for cluttered in data.clutter_kinds:
            backgrounds = [decoded.backgrounds.fingerprint] * cluttered
            name = digest(_CACHE_VERSION, *pictures, encoder, len(cached), *backgrounds)
            path = cache_folder() / "features" / f"{name}.npy"
            path.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{path}.lock"):  # processes that share a disk make it once
                if not path.exists():
                    _cache(path, decoded, cached, cluttered, front_end)
            self._tokens[cluttered] = np.asarray(np.load(path, mmap_mode="r"))

    def views(self, row: Row) -> int:
        return self._slots[row][1]

    def take(self, row: Row, view: int, cluttered: bool, rng: np.random.Generator) -> np.ndarray:
        return self._tokens[cluttered][self._slots[row][0] + view]


@jax.jit
def _variants(number: int, pixels: jax.Array) -> jax.Array:
    """(3, B, S, S, 4) pixels to (B, 3, S, S, 3) pictures."""
    keys = jax.random.split(jax.random.key(number))
    return jnp.stack([augment.plain(pixels[0]), *map(augment.strong, keys, pixels[1:])], 1)


def _cache(
    path: Path,
    decoded: DecodedPictures,
    views: list[tuple[Row, int]],
    cluttered: bool,
    front_end: FrontEnd,
) -> None:
    what = f"{len(views):,} {'cluttered ' * cluttered}pictures"
    print(f"Caching the encoder's features of {what} in {path}", flush=True)
    started = time.perf_counter()
    with staged(path) as draft:
        _write_tokens(draft, decoded, views, cluttered, front_end)
    print(f"Cached in {time.perf_counter() - started:.0f} s; later runs reuse them")


def _write_tokens(
    path: Path,
    decoded: DecodedPictures,
    views: list[tuple[Row, int]],
    cluttered: bool,
    front_end: FrontEnd,
) -> None:
    rng = np.random.default_rng(0)
    with path.open("wb") as file, tqdm(None, "features", len(views), disable=None) as progress:
        for number, (chunk, count) in enumerate(padded_chunks(views, _CHUNK)):
            pixels = [decoded.take(row, view, False, rng) for row, view in chunk] * _VARIANTS
            if cluttered:
                pixels = [decoded.backgrounds.behind(each, rng) for each in pixels]
            by_variant = np.reshape(pixels, (_VARIANTS, _CHUNK, *pixels[0].shape))
            tokens = np.asarray(front_end.encode(_variants(number, by_variant)), "<f2")
            if number == 0:
                shape = (len(views), *tokens.shape[1:])
                header = {"descr": "<f2", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(tokens[:count].tobytes())
            progress.update(count)
