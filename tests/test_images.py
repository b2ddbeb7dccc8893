import io

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from data_prep.errors import UserError
from data_prep.framing import frame, has_outline, load_picture
from data_prep.images import open_picture


def object_on(background):
    """A dark L, which shows any turn or flip."""
    pixels = np.full((90, 120, len(background)), background, np.uint8)
    pixels[20:70, 30:45] = pixels[55:70, 30:80] = (60, 60, 60, 255)[: len(background)]
    return pixels


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def seen(source, **where):
    """Premultiplied, since the colour of a transparent pixel never reaches a model."""
    pixels = frame(load_picture(source, **where), 32, "object") / 255
    return np.dstack([pixels[..., :3] * pixels[..., 3:], pixels[..., 3]])


def turned_with_exif(kind="PNG", **options):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(WHITE.transpose(Image.Transpose.ROTATE_90), kind, exif=exif, **options)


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
        turned_with_exif("TIFF"),
        turned_with_exif("WEBP", lossless=True),
        saved(WHITE, exif=b"Exif\0\0not a TIFF header"),
        saved(WHITE, icc_profile=b"not a profile"),
        saved(Image.fromarray(CLEAN), "WEBP", lossless=True),
        saved(Image.fromarray(CLEAN).quantize()),
        saved(Image.fromarray(np.asarray(WHITE.convert("L")).astype(">u2") * 257), "TIFF"),
        object_on((0, 200, 0)),
        np.pad(CLEAN, ((200, 0), (0, 77), (0, 0))),
        CLEAN / 255,
        WHITE,
    ],
    ids=range(20),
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


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_is_undone_as_pillow_does(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = saved(WHITE, "JPEG", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    np.testing.assert_array_equal(open_picture(file), expected)


def test_a_colour_profile_is_converted_to_srgb():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "BGR!".encode("utf-16-be"))
    file = saved(Image.new("RGBA", (4, 4), (200, 90, 30, 77)), icc_profile=swapped)
    np.testing.assert_allclose(np.asarray(open_picture(file))[0, 0], (30, 90, 200, 77), atol=2)


BUSY = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
BUSY[CLEAN[..., 3] > 0] = 60
MASK = CLEAN[..., 3]


@pytest.mark.parametrize(
    "mask",
    [
        MASK,
        MASK > 0,
        MASK // 255,
        MASK / 255,
        CLEAN,
        saved(Image.fromarray(MASK > 0)),
        np.dstack([MASK // 2, 0 * MASK, 0 * MASK]),
    ],
    ids=range(7),
)
def test_a_mask_as_people_save_it_cuts_the_object_out(mask):
    np.testing.assert_allclose(seen(BUSY, mask=mask), seen(CLEAN), atol=0.01)


def test_a_box_crops_a_busy_picture_and_picks_one_object_on_a_plain_one():
    np.testing.assert_array_equal(
        np.asarray(load_picture(BUSY, box=(30, 25, 80, 65)))[..., :3], BUSY[20:70, 30:80]
    )
    two = np.array(WHITE)
    two[5:40, 95:115] = 0
    np.testing.assert_allclose(seen(two, box=(25, 15, 85, 75)), seen(CLEAN), atol=0.01)


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"mask": MASK[:80]}, "is 120 × 80 pixels and the picture 120 × 90"),
        ({"mask": 255 - MASK}, "invert it"),
        ({"mask": 0 * MASK}, "mask of a picture is blank"),
        ({"box": (0.1, 0.1, 0.9, 0.9)}, "in pixels"),
        ({"box": (80, 20, 30, 70)}, "holds no part"),
        ({"box": (130, 20, 150, 70)}, "holds no part"),
        ({"box": (1, 2, 3)}, "left, top, right and bottom"),
        ({"box": (90, 0, 120, 15), "mask": MASK}, "blank inside its box"),
    ],
    ids=range(8),
)
def test_a_bad_mask_or_box_names_the_cause(where, cause):
    with pytest.raises(UserError, match=cause):
        load_picture(BUSY, **where)
