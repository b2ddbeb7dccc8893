"""Decodes a picture, however it was saved, to the same pixels."""

import contextlib
import io
import os
import struct
import warnings

import numpy as np
from PIL import ExifTags, Image, ImageCms

from data_prep.errors import UserError

MAX_PIXELS = 120_000_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".tif", ".tiff", ".bmp", ".gif")
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

PictureLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


def open_picture(
    source: PictureLike, needed_side: int | None = None, *, upright: bool = True
) -> Image.Image:
    """Returns sRGB RGBA with its backdrop. A JPEG may come shrunk towards `needed_side`."""
    name = picture_name(source)
    try:
        picture = _open(source)
        if needed_side:
            picture.draft(None, (needed_side, needed_side))
        return _rgba(picture, upright)
    except FileNotFoundError as error:
        raise UserError(f"{name} does not exist; check the path") from error
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} has more than {MAX_PIXELS:,} pixels; shrink it") from error
    except Image.UnidentifiedImageError as error:
        raise UserError(f"{name} is not in a known format; use {', '.join(FORMATS)}") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"{name} cannot be read ({error})") from error


def picture_name(source: PictureLike) -> str:
    """What a message calls it."""
    return str(source) if isinstance(source, str | os.PathLike) else "a picture"


def encode_png(pixels: np.ndarray) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG", compress_level=3)
    return encoded.getvalue()


def encode_jpeg(picture: Image.Image, comment: bytes) -> bytes:
    encoded = io.BytesIO()
    picture.convert("RGB").save(encoded, "JPEG", quality=95, subsampling=0, comment=comment)
    return encoded.getvalue()


def without_pixel_warning() -> contextlib.AbstractContextManager[object]:
    """Pillow warns of large pictures below our own limit."""
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)


def _open(source: PictureLike) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if not isinstance(source, str | os.PathLike | bytes):
        return _from_array(np.asarray(source))
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with without_pixel_warning():
        return Image.open(file, formats=FORMATS)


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


def _rgba(picture: Image.Image, upright: bool) -> Image.Image:
    if picture.width * picture.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    with without_pixel_warning():
        picture.load()  # which turns a TIFF by itself
    # `ImageOps.exif_transpose` also rewrites the other tags, and fails on some cameras' values.
    if upright and (turn := _UPRIGHT.get(_orientation(picture))) is not None:
        picture = picture.transpose(turn)
    if picture.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        picture = _from_array(np.asarray(picture))
    rgba = picture.convert("RGBA")
    if profile := picture.info.get("icc_profile"):
        with contextlib.suppress(ImageCms.PyCMSError):  # a viewer ignores a broken profile too
            if "sRGB" not in ImageCms.getProfileDescription(io.BytesIO(profile)):
                colours = picture if picture.mode in ("CMYK", "L") else rgba.convert("RGB")
                srgb = ImageCms.createProfile("sRGB")
                shown = ImageCms.profileToProfile(
                    colours, io.BytesIO(profile), srgb, outputMode="RGB"
                )
                assert shown is not None
                rgba = Image.merge("RGBA", [*shown.split(), rgba.getchannel("A")])
    rgba.info = {"comment": picture.info.get("comment")}  # so that nothing is applied twice
    return rgba


def _orientation(picture: Image.Image) -> int:
    with contextlib.suppress(SyntaxError, struct.error), warnings.catch_warnings(action="ignore"):
        return picture.getexif().get(ExifTags.Base.Orientation, 1)
    return 1
