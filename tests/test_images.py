import io

import numpy as np
import pytest
from PIL import Image

from data_prep.errors import UserError
from data_prep.framing import frame, has_outline, load_picture


def object_on(background):
    """A dark L, which shows any turn or flip."""
    pixels = np.full((90, 120, len(background)), background, np.uint8)
    pixels[20:70, 30:45] = pixels[55:70, 30:80] = (60, 60, 60, 255)[: len(background)]
    return pixels


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def seen(source):
    """Premultiplied, since the colour of a transparent pixel never reaches a model."""
    pixels = frame(load_picture(source), 32, "object") / 255
    return np.dstack([pixels[..., :3] * pixels[..., 3:], pixels[..., 3]])


def turned_with_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(WHITE.transpose(Image.Transpose.ROTATE_90), exif=exif)


CLEAN = object_on((0, 0, 0, 0))
WHITE = Image.fromarray(object_on((255, 255, 255)))


@pytest.mark.parametrize(
    "source",
    [
        saved(WHITE),
        saved(WHITE.convert("L")),
        saved(WHITE.quantize()),
        saved(WHITE.convert("RGBA")),
        saved(WHITE.convert("CMYK"), "TIFF"),
        saved(WHITE, "BMP"),
        saved(Image.fromarray(np.asarray(WHITE.convert("L")).astype(np.uint16) * 257)),
        saved(Image.fromarray(CLEAN).convert("LA")),
        turned_with_exif(),
        object_on((0, 200, 0)),
        np.pad(CLEAN, ((200, 0), (0, 77), (0, 0))),
        CLEAN / 255,
        WHITE,
    ],
    ids=range(13),
)
def test_a_picture_as_people_save_it_looks_the_same(source):
    np.testing.assert_allclose(seen(source), seen(CLEAN), atol=0.01)


def test_jpeg_noise_does_not_move_the_crop():
    assert np.abs(seen(saved(WHITE, "JPEG", quality=85)) - seen(CLEAN)).mean() < 0.03


def test_object_framing_centres_the_object_with_a_margin():
    alpha = frame(load_picture(CLEAN), 55, "object")[..., 3]
    columns, rows = (np.flatnonzero(alpha.max(axis=axis) > 100) for axis in (0, 1))
    assert (columns[0], columns[-1], rows[0], rows[-1]) == (2, 52, 2, 52)


def test_centre_framing_takes_128_of_137():
    pixels = np.zeros((137, 137, 4), np.uint8)
    pixels[36:101, 36:101] = 255
    alpha = frame(load_picture(pixels), 256, "centre")[..., 3]
    np.testing.assert_allclose(alpha[128].sum() / 255, 130, atol=0.5)


def test_a_cluttered_picture_is_kept_whole():
    picture = load_picture(np.random.default_rng(0).integers(0, 256, (40, 60, 3)))
    assert not has_outline(picture) and frame(picture, 16, "object")[..., 3].min() == 255


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("ghost.png", "ghost.png does not exist"),
        (b"plain text", "not in a known format"),
        (saved(WHITE)[:100], "cannot be read"),
        (np.zeros((9, 9, 4), np.uint8), "blank"),
        (np.zeros((3, 9, 9)), "its shape is"),
        (np.full((9, 9, 3), 200.0), "from 0 to 1"),
        (saved(Image.new("1", (12_000, 12_000))), "more than 120,000,000 pixels"),
    ],
    ids=range(7),
)
def test_a_bad_picture_names_the_cause(source, cause):
    with pytest.raises(UserError, match=cause):
        load_picture(source)
