"""Tells an object from a plain backdrop, which may be unevenly lit, grainy or dusty."""

import numpy as np
from PIL import Image

_TOLERANCE = 12  # of 255: above JPEG's noise
_PLAIN_BORDER_SHARE = 0.8
_WORKING_SIDE = 1024  # averaging down to this also removes a sensor's grain
_FITTED_SIDE = 96
_GAP = 0.02  # of the picture's side: parts that are closer than twice this belong together
_SPECK = 0.02  # of the largest piece's area


def without_backdrop(picture: Image.Image) -> Image.Image:
    """Makes an RGBA picture's backdrop transparent, if its border is plain."""
    small = picture.reduce(-(-max(picture.size) // _WORKING_SIDE))
    colours = np.asarray(small)[..., :3]
    if (backdrop := _backdrop(colours)) is None:
        return picture
    is_object = _without_specks(_differs(colours, backdrop))
    outline = Image.fromarray(np.asarray(small.getchannel("A")) * is_object)
    picture = picture.copy()
    picture.putalpha(outline.resize(picture.size, Image.Resampling.BILINEAR))
    return picture


def border(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _backdrop(colours: np.ndarray) -> np.ndarray | None:
    """One colour, or a smooth (H, W, 3) field of them, that accounts for the border."""
    edge = border(colours)
    flat = np.median(edge, axis=0).astype(np.float32)
    # Exactly one colour is a rendering's or a retouched photo's, where no field can do better.
    if (~_differs(edge, flat, 2)).mean() >= _PLAIN_BORDER_SHARE:
        return flat
    field = _fitted_field(colours)
    is_plain = (~_differs(edge, border(field))).mean() >= _PLAIN_BORDER_SHARE
    if is_plain:
        return field
    return flat if (~_differs(edge, flat)).mean() >= _PLAIN_BORDER_SHARE else None


def _fitted_field(colours: np.ndarray) -> np.ndarray:
    """A polynomial through the border, then through all that agrees with the last one."""
    height, width, _ = colours.shape
    rows, columns = (np.linspace(0, n - 1, _FITTED_SIDE).astype(int) for n in (height, width))
    samples = colours[rows][:, columns].astype(np.float64)
    y, x = np.meshgrid(*[np.linspace(-1, 1, _FITTED_SIDE)] * 2, indexing="ij")
    on_border = used = np.maximum(np.abs(x), np.abs(y)) == 1
    for number, degree in enumerate((2, 2, 2, 2, 3, 4)):
        powers = [(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]
        terms = np.stack([x**i * y**j for i, j in powers], axis=-1)
        field = terms @ np.linalg.lstsq(terms[used], samples[used])[0]
        errors = np.abs(samples - field).max(axis=-1)
        limit = max(_TOLERANCE / 2, np.quantile(errors[on_border], _PLAIN_BORDER_SHARE))
        used = (errors <= limit) & (on_border | (number >= 2))
    channels = (Image.fromarray(each) for each in field.astype(np.float32).transpose(2, 0, 1))
    resized = (each.resize((width, height), Image.Resampling.BILINEAR) for each in channels)
    return np.dstack(list(map(np.asarray, resized)))


def _differs(colours: np.ndarray, backdrop: np.ndarray, tolerance: int = _TOLERANCE) -> np.ndarray:
    gaps = [np.abs(colours[..., c] - backdrop[..., c]) > tolerance for c in range(3)]
    return gaps[0] | gaps[1] | gaps[2]


def _without_specks(is_object: np.ndarray) -> np.ndarray:
    """One crumb far from the object would otherwise widen the frame."""
    from scipy import ndimage  # it would slow every `predict`

    reach = 2 * round(_GAP * max(is_object.shape)) + 1
    pieces, _ = ndimage.label(ndimage.maximum_filter(is_object, reach))
    areas = np.bincount(pieces[is_object], minlength=pieces.max() + 1)
    return is_object & (areas >= _SPECK * areas.max())[pieces]
