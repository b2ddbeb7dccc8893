"""Averages objects' scores."""

import collections
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from scipy.special import stdtrit

Scores = Mapping[str, Any]

_SCORES = (
    "iou",
    "surface_f_score",
    "chamfer",
    "f_score",
    "squared_chamfer",
    "point_iou",
    "point_iou_ceiling",
)


def summarise(objects: Sequence[Scores]) -> dict[str, Any]:
    """Means by category, over objects and over categories, and the paired gain on each baseline.

    Baselines and gains are in IoU if the objects have one, and else in Chamfer.
    """
    groups = collections.defaultdict(list)
    for scores in objects:
        groups[scores["category"]].append(scores)
    categories = {name: _mean(groups[name]) for name in sorted(groups)}
    main, better = ("iou", 1) if "iou" in objects[0] else ("chamfer", -1)
    return {
        "mean_over_objects": _mean(objects),
        "mean_over_categories": _mean(list(categories.values())),
        **{
            f"{name}_interval": interval([scores[name] for scores in objects])
            for name in (main, "squared_chamfer", "point_iou")
            if name in objects[0]
        },
        "gains": {
            name: interval([better * (each[main] - each["baselines"][name]) for each in objects])
            for name in objects[0]["baselines"]
        },
        "categories": categories,
    }


def interval(values: Sequence[float]) -> dict[str, float | None]:
    """The mean, and half the width of its 95% t interval."""
    if len(values) < 2:
        return {"mean": fmean(values), "margin": None}
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return {"mean": fmean(values), "margin": float(stdtrit(len(values) - 1, 0.975) * error)}


def _mean(rows: Sequence[Scores]) -> dict[str, Any]:
    shared = [name for name in _SCORES if all(name in row for row in rows)]
    return {
        "count": len(rows),
        **{name: fmean(row[name] for row in rows) for name in shared},
        "baselines": {
            name: fmean(row["baselines"][name] for row in rows) for name in rows[0]["baselines"]
        },
    }
