"""Scores a run on a split, object by object."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from tqdm import tqdm

from data_prep.errors import UserError
from data_prep.files import stable_integer, write_json
from recon_jax.data.chunks import padded_chunks
from recon_jax.data.clutter import BackgroundFolder, Backgrounds
from recon_jax.data.dataset import Dataset, Row
from recon_jax.data.procedural import open_dataset
from recon_jax.evaluation.judge import judge, with_retrieved
from recon_jax.evaluation.preview import Column, preview_rows, write_preview
from recon_jax.evaluation.summary import summarise
from recon_jax.inference.model import Model
from recon_jax.inference.shape import Shape
from recon_jax.methods.base import Method
from recon_jax.metrics import PROTOCOL, SPARSE_PROTOCOL, VOXEL_PROTOCOL, Cells
from recon_jax.training.run_folder import RunFolder, load_metadata

_PICTURES_AT_ONCE = 16


def evaluate(
    run: Path,
    data: Path | None = None,
    split: str = "test",
    views: Sequence[int] = (1,),
    true_category: bool = False,
    *,
    cluttered: bool = False,
    backgrounds: Path | None = None,
    point_cells: Cells = "marked",
    only: Literal["photos", "renderings"] | None = None,
) -> dict[str, Any]:
    """Writes `RUN/eval/SPLIT.json` and `SPLIT.png`, and returns the former's content.

    Args:
        run: A run folder.
        data: A prepared dataset; by default the one that the run trained on.
        split: Its objects that have a shape are scored.
        views: For each count, the model gets that many of an object's first views.
        true_category: Tell the model each object's category, as SSMP's paper does.
        cluttered: Put the pictures on the split's own backgrounds, and write `SPLIT_cluttered.*`.
        backgrounds: A folder to take them from, in place of the run's. It implies `cluttered`.
        point_cells: How points become cells, for their IoU.
        only: The kind of picture to score, in a split that has both.
    """
    folder = RunFolder(run)
    model = Model(folder, with_added=False)  # the user may have added the very shapes scored here
    dataset = Dataset(data) if data else _training_dataset(model)
    if true_category and not model.method.takes_category:
        raise UserError(
            f"this {model.settings.method} model takes no category; leave out --true-category"
        )
    rows = _checked_rows(model.method, dataset, split, views, only)
    behind = _backgrounds(model, split, backgrounds) if cluttered or backgrounds else None
    shown, scores = preview_rows(rows), []
    columns: dict[Row, Column] = {}
    for row, pixels, shapes in _predictions(model, dataset, rows, views, true_category, behind):
        # A baseline is told the true category, which can only help it.
        category = row.category if row.category in model.categories else shapes[0].category
        baselines = model.method.baselines(model.variables, model.method.category_number(category))
        judged = judge(dataset.record(row), shapes, baselines, point_cells)
        scores.append([{"id": row.id, "category": row.category} | each for each in judged])
        if row in shown:
            truth = dataset.truth(model.method.truth, row, PROTOCOL.points)
            drawn = with_retrieved(baselines, shapes[0]) | _drawn(views, shapes)
            columns[row] = Column(pixels, drawn | {"truth": truth})
    results = [
        {"views": count, **summarise(objects), "objects": list(objects)}
        for count, objects in zip(views, zip(*scores, strict=True), strict=True)
    ]
    report = {
        "method": model.settings.method,
        "weights": load_metadata(folder.weights)["origin"],
        "data": {"folder": dataset.location, "fingerprint": dataset.fingerprint},
        "protocol": {
            "split": split,
            "unscored": dataset.unscorable(model.method.truth, split, model.settings.data.category),
            "photos": sum(row.photo for row in rows),
            "true_category": true_category,
            "backgrounds": behind and behind.source,
            **dataclasses.asdict(PROTOCOL),
            **(
                dataclasses.asdict(VOXEL_PROTOCOL)
                if model.method.truth == "voxels"
                else dataclasses.asdict(SPARSE_PROTOCOL) | {"point_cells": point_cells}
            ),
            **model.method.protocol(),
        },
        "results": results,
    }
    path = folder.evaluation(split, behind is not None)
    write_json(path, report)
    write_preview(path.with_suffix(".png"), [columns[row] for row in shown])
    return report


def _training_dataset(model: Model) -> Dataset:
    description = model.description
    if description.data_folder is None:
        return open_dataset(None, model.settings.data)
    dataset = Dataset(Path(description.data_folder))
    if dataset.fingerprint != description.data_fingerprint:
        raise UserError(
            f"{dataset.location} has changed since the run trained on it; "
            "name it with --data to score on it anyway"
        )
    return dataset


def _backgrounds(model: Model, split: str, folder: Path | None) -> Backgrounds:
    """Never any that the run used for another split, whichever folder they are in."""
    description = model.description
    if folder is None and description.backgrounds_folder is None:
        return Backgrounds.generated(split)
    photos = BackgroundFolder(folder or Path(str(description.backgrounds_folder)))
    return photos.backgrounds(split, description.backgrounds)


def _checked_rows(
    method: Method, dataset: Dataset, split: str, views: Sequence[int], only: str | None
) -> list[Row]:
    category = method.settings.data.category
    rows = dataset.rows_with(method.truth, split, category)
    rows = [row for row in rows if only in (None, "photos" if row.photo else "renderings")]
    if not rows:
        shapes = (
            f"{only} of " * bool(only) + "shapes" + f" of category '{category}'" * bool(category)
        )
        raise UserError(
            f"{dataset.location} has no {shapes} in its {split} split; "
            "choose another --split or --data"
        )
    most = min(method.most_views, *(row.views for row in rows))
    if not views or not 1 <= min(views) <= max(views) <= most:
        raise UserError(
            f"--views is {','.join(map(str, views))}; this model and data allow from 1 to {most}"
            + "; add --only renderings" * (len({row.photo for row in rows}) > 1)
        )
    return rows


def _predictions(
    model: Model,
    dataset: Dataset,
    rows: list[Row],
    views: Sequence[int],
    true_category: bool,
    backgrounds: Backgrounds | None,
) -> Iterator[tuple[Row, np.ndarray, list[Shape]]]:
    """Each object with its first framed view, and its shape from each count of views."""
    chunks = list(padded_chunks(rows, max(1, _PICTURES_AT_ONCE // max(views))))
    for chunk, count in tqdm(chunks, "evaluate", leave=False, unit="batch", disable=None):
        pixels = np.stack([model.frame_views(dataset.record(r).views[: max(views)]) for r in chunk])
        if backgrounds:
            for row, framed in zip(chunk, pixels, strict=True):
                rng = np.random.default_rng(stable_integer(row.id))  # the same for every model
                framed[:] = [backgrounds.behind(view, rng) for view in framed]
        told = [row.category if true_category else None for row in chunk]
        by_count = list(model.reconstruct_batch(pixels, told, views))
        for index, row in enumerate(chunk[:count]):
            yield row, pixels[index, 0], [shapes[index] for shapes in by_count]


def _drawn(views: Sequence[int], shapes: list[Shape]) -> dict[str, np.ndarray]:
    """The predictions from the fewest and the most views, by their rows' names in the preview."""
    return {
        f"from {count} view{'s' * (count > 1)}": s.points if s.voxels is None else s.voxels
        for count, s in zip(views, shapes, strict=True)
        if count in (min(views), max(views))
    }
