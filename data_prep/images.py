"""The one path from a picture, however it was saved, to the square of pixels that a model sees."""

import io
import os
import warnings
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

from data_prep.errors import UserError

MAX_PIXELS = 120_000_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".tif", ".tiff", ".bmp", ".gif")
_FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF")
_WORKING_SIDE = 1024
_BACKDROP_TOLERANCE = 12  # of 255: above JPEG's noise
_PLAIN_BORDER_SHARE = 0.8
_VISIBLE_ALPHA = 32
_MARGIN = 1.1
_CENTRE_SHARE = 128 / 137

PictureLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
Framing = Literal["object", "centre"]


def load_picture(source: PictureLike) -> Image.Image:
    """Returns upright RGBA, transparent where the picture says so or has a plain backdrop."""
    picture = open_picture(source)
    if not has_outline(picture):
        picture = _without_backdrop(picture)
    if _object_box(picture) is None:
        raise UserError(f"{picture_name(source)} is blank; give a picture that shows the object")
    return picture


def open_picture(source: PictureLike, needed_side: int | None = None) -> Image.Image:
    """Returns upright RGBA with its backdrop. A JPEG may come shrunk towards `needed_side`."""
    name = picture_name(source)
    try:
        picture = _open(source)
        if needed_side:
            picture.draft(None, (needed_side, needed_side))
        return _upright_rgba(picture)
    except FileNotFoundError as error:
        raise UserError(f"{name} does not exist; check the path") from error
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} has more than {MAX_PIXELS:,} pixels; shrink it") from error
    except Image.UnidentifiedImageError as error:
        raise UserError(f"{name} is not in a known format; use {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"{name} cannot be read ({error})") from error


def picture_name(source: PictureLike) -> str:
    """What a message calls it."""
    return str(source) if isinstance(source, str | os.PathLike) else "a picture"


def has_outline(picture: Image.Image) -> bool:
    """Whether transparency marks the object off from its surroundings."""
    return int(np.asarray(picture.getchannel("A")).min()) < _VISIBLE_ALPHA


def frame(
    picture: Image.Image, size: int, framing: Framing, jitter: np.random.Generator | None = None
) -> np.ndarray:
    """Crops a loaded picture to a square and resizes it.

    Args:
        picture: From `load_picture`.
        size: The side of the result.
        framing: "object" fits the square around the object. "centre" takes the middle 128/137
            of the picture, as the ShapeNet benchmarks do.
        jitter: If given, scales the square by 0.8 to 1.2 and moves it by up to a tenth.

    Returns:
        (size, size, 4) uint8 RGBA.
    """
    outlined = has_outline(picture)
    whole = (0, 0, *picture.size)
    box = np.reshape((framing == "object" and _object_box(picture)) or whole, (2, 2))
    scale = _CENTRE_SHARE if framing == "centre" else _MARGIN if outlined else 1
    centre, side = box.mean(axis=0), (box[1] - box[0]).max() * scale
    if jitter is not None:
        side *= jitter.uniform(0.8, 1.2)
        centre += side * jitter.uniform(-0.1, 0.1, 2)
    square = np.stack([centre - side / 2, centre + side / 2])

    low, high = np.floor(square[0]).astype(int), np.ceil(square[1]).astype(int)
    start, stop = np.maximum(low, 0), np.minimum(high, picture.size)
    inside = picture.crop((*start, *stop))
    # Shrinking first keeps a huge or very narrow picture from being padded at full size.
    shrink = int(side // max(_WORKING_SIDE, 2 * size)) + 1
    before, after = (-(-gap[::-1] // shrink) for gap in (start - low, high - stop))
    padding = [*zip(before, after, strict=True), (0, 0)]
    pixels = np.pad(np.asarray(inside.reduce(shrink)), padding, "constant" if outlined else "edge")
    window = ((square - start) / shrink + before[::-1]).clip(0, pixels.shape[1::-1])
    resized = Image.fromarray(pixels).resize(
        (size, size), Image.Resampling.BILINEAR, tuple(window.ravel())
    )
    return np.asarray(resized)


def _open(source: PictureLike) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if not isinstance(source, str | os.PathLike | bytes):
        return _from_array(np.asarray(source))
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(file, formats=_FORMATS)


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim not in (2, 3) or pixels.shape[2:] > (4,) or not pixels.size:
        raise ValueError(f"its shape is {pixels.shape}, not (H, W), (H, W, 3) or (H, W, 4)")
    return Image.fromarray(_eight_bit(pixels))


def _eight_bit(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind not in "buif":
        raise ValueError(f"it holds {pixels.dtype}, not numbers")
    is_16_bit = pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2
    white = 65535 if is_16_bit else 255 if pixels.dtype.kind in "ui" else 1
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise ValueError(f"its {pixels.dtype} values must lie from 0 to {white}")
    if pixels.dtype == np.uint8:
        return pixels
    return (pixels * np.float32(255 / white) + 0.5).astype(np.uint8)


def _upright_rgba(picture: Image.Image) -> Image.Image:
    if picture.width * picture.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        picture = _from_array(np.asarray(picture))
    return picture.convert("RGBA")


def _without_backdrop(picture: Image.Image) -> Image.Image:
    """Makes the border's colour transparent, if the border is plain."""
    pixels = np.array(picture)
    colours = pixels[..., :3]
    border = np.concatenate([colours[0], colours[-1], colours[:, 0], colours[:, -1]])
    backdrop = np.median(border, axis=0)
    is_plain = np.abs(border - backdrop).max(axis=1) <= _BACKDROP_TOLERANCE
    if is_plain.mean() < _PLAIN_BORDER_SHARE:
        return picture
    differs = np.abs(np.arange(256) - backdrop[:, None]) > _BACKDROP_TOLERANCE
    pixels[..., 3] *= np.any([differs[c][colours[..., c]] for c in range(3)], axis=0)
    return Image.fromarray(pixels)


def _object_box(picture: Image.Image) -> tuple[int, int, int, int] | None:
    """Left, top, right and bottom of what is visible."""
    return Image.fromarray(np.asarray(picture.getchannel("A")) >= _VISIBLE_ALPHA).getbbox()
