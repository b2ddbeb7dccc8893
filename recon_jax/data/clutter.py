"""Backgrounds to put objects on: the user's pictures or generated ones, kept apart by split."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from data_prep import scenes
from data_prep.errors import UserError
from data_prep.files import digest, find_files, stable_integer
from data_prep.images import SUFFIXES

MOST_PICTURES = 2000
_GENERATED = 1024  # for each split
_GENERATOR_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Backgrounds:
    """One split's backgrounds.

    Attributes:
        source: What a report calls them.
        fingerprint: A hash of their content.
    """

    source: str
    fingerprint: str
    count: int
    picture: Callable[[int], Image.Image]

    @classmethod
    def generated(cls, split: str) -> Self:
        fingerprint = digest("backgrounds", _GENERATOR_VERSION, split)
        return cls("generated", fingerprint, _GENERATED, functools.partial(_generated, fingerprint))

    def behind(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(S, S, 4) uint8 RGBA over a random part of a random background, and so opaque."""
        return scenes.behind(pixels, self.picture(int(rng.integers(self.count))), rng)


@functools.cache
def _generated(fingerprint: str, number: int) -> Image.Image:
    return scenes.generated(stable_integer(fingerprint, number))


class BackgroundFolder:
    """Up to `MOST_PICTURES` of the pictures under a folder, known by the hashes of their files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        names = find_files(self.folder, SUFFIXES)
        if not names:
            problem = "holds no pictures" if self.folder.is_dir() else "is not a folder"
            raise UserError(f"{folder} {problem}; give a folder of photos to use as backgrounds")
        names.sort(key=lambda name: stable_integer(name.as_posix()))
        files = (self.folder / name for name in names[:MOST_PICTURES])
        self._files = {hashlib.sha256(file.read_bytes()).hexdigest()[:16]: file for file in files}

    def splits(self) -> dict[str, list[str]]:
        """The hashes for training, with a tenth each held out for validation and for test."""
        hashes = sorted(self._files)
        if len(hashes) < 3:
            raise UserError(
                f"{self.folder} holds {len(hashes)} different pictures; give at least 3, so that "
                "validation and test have backgrounds of their own"
            )
        held = max(1, len(hashes) // 10)
        validation, test, train = hashes[:held], hashes[held : 2 * held], hashes[2 * held :]
        return {"train": train, "validation": validation, "test": test}

    def backgrounds(self, split: str, splits: dict[str, list[str]]) -> Backgrounds:
        """Every picture that `splits` does not give to another split."""
        taken = {h for name in splits if name != split for h in splits[name]}
        hashes = sorted(h for h in self._files if h not in taken)
        if not hashes:
            raise UserError(
                f"the run has used every picture in {self.folder} outside its {split} split; "
                "give --backgrounds a folder of others"
            )
        with ThreadPoolExecutor(4) as threads:
            pictures = list(threads.map(scenes.from_photo, (self._files[h] for h in hashes)))
        return Backgrounds(str(self.folder), digest(hashes), len(pictures), pictures.__getitem__)
