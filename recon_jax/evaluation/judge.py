"""Scores the predictions of one object, beside its baselines."""

from typing import Any

import numpy as np

from data_prep.schema import Record
from recon_jax.inference.shape import Shape
from recon_jax.metrics import VoxelScorer, iou, point_scores

_CENTRE = np.zeros((1, 3))


def judge(record: Record, shapes: list[Shape], baselines: dict[str, np.ndarray]) -> list[dict]:
    """The scores of each shape. `baselines` are grids if the shapes have them, else clouds."""
    if shapes[0].voxels is None:
        assert record.points is not None
        others = {name: point_scores(b, record.points)["chamfer"] for name, b in baselines.items()}
        return [
            {
                "predicted_category": shape.category,
                **point_scores(shape.points, record.points),
                "baselines": others,
            }
            for shape in shapes
        ]
    assert record.voxels is not None
    scorer = VoxelScorer(record.voxels)
    others = {name: iou(grid, record.voxels) for name, grid in baselines.items()}
    return [_grid_scores(shape, scorer, record) | {"baselines": others} for shape in shapes]


def _grid_scores(shape: Shape, scorer: VoxelScorer, record: Record) -> dict[str, Any]:
    assert shape.voxels is not None
    scores = scorer(shape.voxels) | {"empty": shape.is_empty}
    if record.points is None:
        return scores
    if shape.is_empty:  # leaving it out of the mean Chamfer would reward it
        return scores | point_scores(_CENTRE, record.points) | {"f_score": 0.0}
    return scores | point_scores(shape.points, record.points)
