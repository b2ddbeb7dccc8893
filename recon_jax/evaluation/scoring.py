"""Scores a run on a split, object by object."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from data_prep.errors import UserError
from data_prep.files import write_json
from recon_jax.data.chunks import padded_chunks
from recon_jax.data.dataset import Dataset, Row
from recon_jax.data.procedural import open_dataset
from recon_jax.evaluation.preview import Column, preview_rows, write_preview
from recon_jax.evaluation.summary import summarise
from recon_jax.inference.model import MAX_VIEWS, Model
from recon_jax.metrics import PROTOCOL, point_scores
from recon_jax.training.run_folder import RunFolder, load_metadata

_PICTURES_AT_ONCE = 16


def evaluate(
    run: Path,
    data: Path | None = None,
    split: str = "test",
    views: Sequence[int] = (1,),
    true_category: bool = False,
) -> dict[str, Any]:
    """Writes `RUN/eval/SPLIT.json` and `SPLIT.png`, and returns the former's content.

    Args:
        run: A run folder.
        data: A prepared dataset; by default the one that the run trained on.
        split: Its objects that have a shape are scored.
        views: For each count, the model gets that many of an object's first views.
        true_category: Tell the model each object's category, as SSMP's paper does.
    """
    folder = RunFolder(run)
    model = Model(folder)
    dataset = Dataset(data) if data else _training_dataset(model)
    rows = _checked_rows(dataset, split, views)
    shown, results = preview_rows(rows), []
    columns: dict[Row, Column] = {}
    for count in views:
        objects = []
        for row, scores, column in _score(model, dataset, rows, count, true_category):
            objects.append(scores)
            if row in shown:
                columns.setdefault(row, column)
        results.append({"views": count, **summarise(objects), "objects": objects})
    report = {
        "method": model.settings.method,
        "weights": load_metadata(folder.weights)["origin"],
        "data": {"folder": str(dataset.folder), "fingerprint": dataset.fingerprint},
        "protocol": {
            "split": split,
            "true_category": true_category,
            **dataclasses.asdict(PROTOCOL),
        },
        "results": results,
    }
    write_json(folder.evaluation(split), report)
    write_preview(folder.evaluation(split).with_suffix(".png"), [columns[row] for row in shown])
    return report


def _training_dataset(model: Model) -> Dataset:
    description = model.description
    if description.data_folder is None:
        return open_dataset(None, model.settings.data.procedural_objects)
    dataset = Dataset(Path(description.data_folder))
    if dataset.fingerprint != description.data_fingerprint:
        raise UserError(
            f"{dataset.folder} has changed since the run trained on it; "
            "name it with --data to score on it anyway"
        )
    return dataset


def _checked_rows(dataset: Dataset, split: str, views: Sequence[int]) -> list[Row]:
    rows = dataset.rows_with_points(split)
    if not rows:
        raise UserError(
            f"{dataset.folder} has no shapes in its {split} split; choose another --split or --data"
        )
    most = min(MAX_VIEWS, *(row.views for row in rows))
    if not views or not 1 <= min(views) <= max(views) <= most:
        raise UserError(
            f"--views is {','.join(map(str, views))}; this data allows from 1 to {most}"
        )
    return rows


def _score(
    model: Model, dataset: Dataset, rows: list[Row], views: int, true_category: bool
) -> Iterator[tuple[Row, dict[str, Any], Column]]:
    variables = jax.device_get(model.variables)
    chunks = list(padded_chunks(rows, max(1, _PICTURES_AT_ONCE // views)))
    for chunk, count in tqdm(chunks, "evaluate", leave=False, unit="batch", disable=None):
        pixels = np.stack([model.frame_views(dataset.record(row).views[:views]) for row in chunk])
        told = [row.category if true_category else None for row in chunk]
        shapes = model.reconstruct_batch(pixels, told)
        for row, framed, shape in zip(chunk[:count], pixels, shapes, strict=False):
            truth = dataset.points(row)[: PROTOCOL.points]
            # A baseline is told the true category, which can only help it.
            category = row.category if row.category in model.categories else shape.category
            baselines = model.method.baselines(variables, model.category_number(category))
            scores = {
                "id": row.id,
                "category": row.category,
                "predicted_category": shape.category,
                **point_scores(shape.points, truth),
                "baselines": {
                    name: point_scores(points, truth)["chamfer"]
                    for name, points in baselines.items()
                },
            }
            clouds = baselines | {"prediction": shape.points, "truth": truth}
            yield row, scores, Column(framed[0], clouds)
