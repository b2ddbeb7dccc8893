"""Turns a photo into a record: one downscaled square around the object."""

from pathlib import Path

import numpy as np
from PIL import Image

from data_prep.errors import UserError
from data_prep.framing import (
    CROP_MARK,
    Box,
    Located,
    cut,
    framing_square,
    has_outline,
    is_blank,
    locate,
)
from data_prep.images import encode_jpeg, encode_png, open_picture
from data_prep.jobs import Product
from data_prep.schema import Record


def product_from_photo(file: Path, mask: Path | None, box: Box | None, size: int) -> Product:
    """Finds the object as prediction does."""
    record = photo_record(locate(open_picture(file), "it", mask, box), size)
    return Product(record, thumbnail=record.views[0])


def photo_record(located: Located, size: int, projection: np.ndarray | None = None) -> Record:
    """`projection` is (3, 4), to pixels of the whole photo."""
    picture, (origin, far) = located
    square = framing_square(picture, "object")
    side = np.ptp(square[:, 0])
    crop = Image.fromarray(pixels := cut(picture, square, max(1, min(size, round(side)))))
    if is_blank(crop):
        raise UserError("only specks stand out in it; give it a mask or a box")
    view = encode_png(pixels) if has_outline(crop) else encode_jpeg(crop, CROP_MARK)
    if projection is None:
        return Record([view])
    scale = (far - origin)[0] / picture.width
    left, top = origin + scale * square[0]
    to_fractions = np.array([[1, 0, -left], [0, 1, -top], [0, 0, scale * side]]) / (scale * side)
    return Record([view], (to_fractions @ projection)[None])


def boxed_record(
    picture: Image.Image, box: Box | None, size: int, projection: np.ndarray | None
) -> Record:
    """The benchmarks' crop: the square around the box, with its background."""
    return photo_record(locate(picture, "it", box=box, keep_backdrop=True), size, projection)
