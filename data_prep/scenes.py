"""Square backgrounds, from photos or generated, and objects put on them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from data_prep.images import open_picture

_SIDE = 224
_PATCHES = 70


def behind(pixels: np.ndarray, scene: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """(S, S, 4) uint8 RGBA over a random part of the scene, and so opaque."""
    side = scene.width * rng.uniform(0.5, 1)
    left, top = rng.uniform(0, scene.width - side, 2)
    box = left, top, left + side, top + side
    part = scene.resize((len(pixels), len(pixels)), Image.Resampling.BILINEAR, box)
    part = (ImageOps.mirror(part) if rng.random() < 0.5 else part).convert("RGBA")
    return np.asarray(Image.alpha_composite(part, Image.fromarray(pixels)))


def from_photo(file: Path, side: int = _SIDE) -> Image.Image:
    """Its middle square."""
    picture = ImageOps.fit(open_picture(file, side), (side, side))
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def generated(seed: int) -> Image.Image:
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
