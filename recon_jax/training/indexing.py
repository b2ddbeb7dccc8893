"""Builds a run's index of shapes, and finds each training picture's match in it."""

import itertools
from collections.abc import Iterable

import jax
import numpy as np
from tqdm import tqdm

from data_prep.errors import UserError
from data_prep.images import open_picture
from data_prep.schema import Record
from recon_jax.data.chunks import mapped_ahead, padded_chunks
from recon_jax.data.dataset import Dataset, Row
from recon_jax.data.pictures import PictureSource
from recon_jax.data.retrieval import Describer
from recon_jax.data.shape_index import NO_MATCH, Name, ShapeIndex

_CHUNK, _SEARCHED_AT_ONCE = 16, 128  # a search reads the whole index, however few its queries


def check_groups(rows: list[Row]) -> None:
    """Refuses labelled objects among which a picture could only find its own shape."""
    if len({row.group for row in rows}) < 2:
        raise UserError(
            f"'{rows[0].id}' and its near-duplicates are the only labelled training shapes, so it "
            "has no other to retrieve; add shapes, or train without retrieval "
            "(--config.model.variant=v1)"
        )


def index_shapes(
    describer: Describer, shapes: Iterable[tuple[Name, Record]], points: int
) -> ShapeIndex | None:
    """Keeps that many points of each shape. Returns None if there is no shape."""

    def described(shape: tuple[Name, Record]) -> tuple[Name, np.ndarray, np.ndarray, int]:
        name, record = shape
        assert record.points is not None
        try:
            features = describer.of_shape(record, name.id).astype(np.float16)
        except UserError as error:
            raise UserError(f"'{name.id}' cannot be indexed: {error}") from error
        return (
            name,
            features,
            record.points[:points],
            max(open_picture(record.views[0]).size),
        )

    # These grow in place, where stacking a list would need the memory twice.
    names, features, clouds, side = [], bytearray(), bytearray(), 0
    for name, own, cloud, own_side in mapped_ahead(described, shapes):
        names.append(name)
        features += own.tobytes()
        clouds += cloud.tobytes()
        side = side or own_side
    if not names:
        return None
    arrays = (
        np.frombuffer(content, like.dtype).reshape(-1, *like.shape)
        for content, like in ((features, own), (clouds, cloud))
    )
    return ShapeIndex(names, next(arrays), next(arrays), describer.fingerprint, side)


def index_rows(describer: Describer, dataset: Dataset, rows: list[Row], points: int) -> ShapeIndex:
    """Each shape once: known by its renderings or, if it has none, by one of its photos."""
    pictured = {(s := dataset.shape_row(row)): s if s.views else row for row in rows}
    shapes = (
        (Name(shape.id, row.category, row.group), dataset.record(row))
        for shape, row in tqdm(pictured.items(), "index", leave=False, unit="shape", disable=None)
    )
    index = index_shapes(describer, shapes, points)
    assert index is not None
    return index


def training_matches(
    describer: Describer,
    index: ShapeIndex,
    rows: list[Row],
    pictures: PictureSource,
    clutter_kinds: list[bool],
) -> np.ndarray:
    """(objects, views, 2): the shape that each view finds, clean and cluttered, outside its group.

    A network that could find its own shape would learn to copy an input that it never has later.
    """
    matches = np.full((len(rows), max(map(pictures.views, rows)), 2), NO_MATCH, np.int32)
    places = [
        (number, view, int(cluttered))
        for number, row in enumerate(rows)
        for view, cluttered in itertools.product(range(pictures.views(row)), clutter_kinds)
    ]
    rng, plain = np.random.default_rng(0), jax.jit(pictures.augmenter.plain)

    def features(chunk: list[tuple[int, int, int]]) -> jax.Array:
        taken = [[pictures.take(rows[n], view, bool(kind), rng)] for n, view, kind in chunk]
        return describer(plain(np.array(taken)))

    with tqdm(None, "match", len(places), leave=False, unit="picture", disable=None) as bar:
        for start in range(0, len(places), _SEARCHED_AT_ONCE):
            own = places[start : start + _SEARCHED_AT_ONCE]
            queries = np.concatenate([features(part) for part, _ in padded_chunks(own, _CHUNK)])
            ((padded, _),) = padded_chunks(range(len(own)), min(len(places), _SEARCHED_AT_ONCE))
            groups = [rows[own[number][0]].group for number in padded]
            found, _ = index.search(queries[padded], skipped_groups=groups)
            matches[tuple(np.transpose(own))] = found[: len(own), 0]
            bar.update(len(own))
    return matches
