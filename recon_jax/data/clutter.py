"""Backgrounds to put objects on: the user's pictures or generated ones, kept apart by split."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from data_prep.errors import UserError
from data_prep.files import digest, find_files, stable_integer
from data_prep.images import SUFFIXES, open_picture

MOST_PICTURES = 2000
_GENERATED = 1024  # for each split
_GENERATOR_VERSION = 1
_SIDE = 224
_PATCHES = 70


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
        picture = functools.cache(lambda number: _scene(stable_integer(fingerprint, number)))
        return cls("generated", fingerprint, _GENERATED, picture)

    def behind(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(S, S, 4) uint8 RGBA over a random part of a random background, and so opaque."""
        picture, side = self.picture(int(rng.integers(self.count))), _SIDE * rng.uniform(0.5, 1)
        left, top = rng.uniform(0, _SIDE - side, 2)
        box = left, top, left + side, top + side
        part = picture.resize((len(pixels), len(pixels)), Image.Resampling.BILINEAR, box)
        part = (ImageOps.mirror(part) if rng.random() < 0.5 else part).convert("RGBA")
        return np.asarray(Image.alpha_composite(part, Image.fromarray(pixels)))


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
            pictures = list(threads.map(_square, (self._files[h] for h in hashes)))
        return Backgrounds(str(self.folder), digest(hashes), len(pictures), pictures.__getitem__)


def _square(file: Path) -> Image.Image:
    picture = ImageOps.fit(open_picture(file, _SIDE), (_SIDE, _SIDE))
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def _scene(seed: int) -> Image.Image:
    """Boxes, discs, shards and rods that hide each other, at every scale, as in a photo."""
    rng, side = np.random.default_rng(seed), 2 * _SIDE  # drawn large, for smooth edges
    tint, vividness = rng.normal(0, 20, 3), rng.uniform(5, 45)
    colours = rng.uniform(20, 235, (_PATCHES + 1, 1)) + rng.normal(
        tint, vividness, (_PATCHES + 1, 3)
    )
    base, *others = map(tuple, colours.clip(0, 255).astype(int).tolist())
    picture = Image.new("RGB", (side, side), base)
    draw = ImageDraw.Draw(picture)
    for colour, reach in zip(others, np.geomspace(0.7, 0.03, _PATCHES) * side, strict=True):
        centre, half = rng.uniform(0, side, 2), reach * rng.uniform(0.15, 1, 2)
        corners = (centre + reach * rng.uniform(-1, 1, (4, 2))).ravel().tolist()
        match rng.integers(4):
            case 0:
                draw.rectangle((*centre - half, *centre + half), colour)
            case 1:
                draw.ellipse((*centre - half, *centre + half), colour)
            case 2:
                draw.polygon(corners, colour)
            case _:
                draw.line(corners[:4], colour, int(rng.integers(2, 14)))
    light = Image.fromarray(rng.uniform(0.65, 1.2, (4, 4)).astype(np.float32))
    shading = np.asarray(light.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))[..., None]
    grain = rng.uniform(0, 10) * rng.standard_normal((_SIDE, _SIDE, 1), np.float32)
    return Image.fromarray((picture.reduce(2) * shading + grain).clip(0, 255).astype(np.uint8))
