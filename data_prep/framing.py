"""The one path from a picture to the square of pixels that a model sees."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from data_prep.backdrops import border, without_backdrop
from data_prep.errors import UserError
from data_prep.images import PictureLike, open_picture, picture_name

# The comment of a stored crop, whose border may be the object's own and is never a backdrop.
CROP_MARK = b"recon_jax crop"
_WORKING_SIDE = 1024
_INVERTED_BORDER_SHARE = 0.99
_VISIBLE_ALPHA = 32
_MARGIN = 1.1
_CENTRE_SHARE = 128 / 137

Framing = Literal["object", "centre"]
Box = Sequence[float]


class Located(NamedTuple):
    """An RGBA picture of the object, and its (2, 2) corners in the picture that it was cut from."""

    picture: Image.Image
    corners: np.ndarray


def load_picture(
    source: PictureLike, mask: PictureLike | None = None, box: Box | None = None
) -> Image.Image:
    """Opens a picture upright, and applies `locate`."""
    return locate(open_picture(source), picture_name(source), mask, box).picture


def locate(
    picture: Image.Image,
    name: str,
    mask: PictureLike | None = None,
    box: Box | None = None,
    *,
    keep_backdrop: bool = False,
) -> Located:
    """Makes what is known not to be the object transparent or, failing that, crops to the box.

    Args:
        picture: From `open_picture`.
        name: What a message calls it.
        mask: Of the same size, and bright or opaque on the object.
        box: The object's left, top, right and bottom, in pixels.
        keep_backdrop: Leave a plain backdrop in place, as the photo benchmarks do.
    """
    corners = whole = np.array([(0, 0), picture.size], float)
    if box is not None:
        corners = _checked_box(box, picture, name)
    if mask is not None:
        picture = picture.copy()
        picture.putalpha(_mask_alpha(mask, picture, name))
    elif not (keep_backdrop or picture.info.get("comment") == CROP_MARK or has_outline(picture)):
        picture = without_backdrop(picture)
    if box is not None and has_outline(picture):
        inside, area = picture, tuple(corners.round().astype(int).ravel().tolist())
        picture = Image.new("RGBA", inside.size)
        picture.paste(inside.crop(area), area[:2])
    elif box is not None:
        square = _square_around(corners, 1)
        side = min(round(np.ptp(square[:, 0])), _WORKING_SIDE)
        return Located(Image.fromarray(cut(picture, square, side)), square)
    if is_blank(picture):
        where = " inside its box" * (box is not None)
        raise UserError(f"{name} is blank{where}; give a picture that shows the object")
    return Located(picture, whole)


def open_mask(source: PictureLike, picture: Image.Image, name: str) -> Image.Image:
    """Refuses one of another size than the picture's."""
    if (mask := open_picture(source)).size != picture.size:
        raise UserError(
            f"{_mask_name(name)} is {_size(mask)} and the picture {_size(picture)}; give its own"
        )
    return mask


def has_outline(picture: Image.Image) -> bool:
    """Whether transparency marks the object off from its surroundings."""
    return int(np.asarray(picture.getchannel("A")).min()) < _VISIBLE_ALPHA


def is_blank(picture: Image.Image) -> bool:
    return int(np.asarray(picture.getchannel("A")).max()) < _VISIBLE_ALPHA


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
    return cut(picture, framing_square(picture, framing, jitter), size)


def framing_square(
    picture: Image.Image, framing: Framing, jitter: np.random.Generator | None = None
) -> np.ndarray:
    """The (2, 2) corners of the square that `frame` takes."""
    whole = (0, 0, *picture.size)
    box = np.reshape((framing == "object" and object_box(picture)) or whole, (2, 2))
    scale = _CENTRE_SHARE if framing == "centre" else _MARGIN if has_outline(picture) else 1
    return _square_around(box, scale, jitter)


def cut(picture: Image.Image, square: np.ndarray, size: int) -> np.ndarray:
    """That (2, 2) square as (size, size, 4) uint8, padded with transparency or its edge."""
    outlined, side = has_outline(picture), np.ptp(square[:, 0])
    low, high = np.floor(square[0]).astype(int), np.ceil(square[1]).astype(int)
    start, stop = np.maximum(low, 0), np.minimum(high, picture.size)
    inside = picture.crop((*start.tolist(), *stop.tolist()))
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


def object_box(picture: Image.Image) -> tuple[int, int, int, int] | None:
    """Left, top, right and bottom of what is visible."""
    return Image.fromarray(np.asarray(picture.getchannel("A")) >= _VISIBLE_ALPHA).getbbox()


def _square_around(
    box: np.ndarray, scale: float, jitter: np.random.Generator | None = None
) -> np.ndarray:
    centre, side = box.mean(axis=0), (box[1] - box[0]).max() * scale
    if jitter is not None:
        side *= jitter.uniform(0.8, 1.2)
        centre += side * jitter.uniform(-0.1, 0.1, 2)
    return np.stack([centre - side / 2, centre + side / 2])


def _checked_box(box: Box, picture: Image.Image, name: str) -> np.ndarray:
    """(2, 2) corners. A box may reach past the picture, as a truncated object's does."""
    values = np.ravel(box)
    if values.shape == (4,) and values.dtype.kind in "uif":
        corners = values.astype(float).reshape(2, 2).clip(0, picture.size)
        if (corners[1] - corners[0] >= 2).all():
            return corners
    raise UserError(
        f"the box {values.tolist()} holds no part of {name} ({_size(picture)}); "
        "give left, top, right and bottom in pixels"
    )


def _mask_alpha(source: PictureLike, picture: Image.Image, name: str) -> Image.Image:
    mask, mask_name = open_mask(source, picture, name), _mask_name(name)
    channels = [np.asarray(channel) for channel in mask.split()]
    values = channels[3] if has_outline(mask) else np.maximum.reduce(channels[:3])
    if not (brightest := int(values.max())):
        raise UserError(f"{mask_name} is blank; give one that is white on the object")
    white = 1 if brightest < _VISIBLE_ALPHA else brightest  # small values are labels
    alpha = (np.arange(256) * 255 // white).clip(0, 255).astype(np.uint8)[values]
    is_object = alpha >= _VISIBLE_ALPHA
    if border(is_object).mean() > _INVERTED_BORDER_SHARE and not is_object.all():
        raise UserError(f"{mask_name} is white all around; invert it, to be white on the object")
    return Image.fromarray(alpha)


def _mask_name(name: str) -> str:
    return "its mask" if name == "it" else f"the mask of {name}"


def _size(picture: Image.Image) -> str:
    return f"{picture.width} × {picture.height} pixels"
