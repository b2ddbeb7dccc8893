"""Averages objects' scores, and lays them out as a table."""

import collections
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from scipy.special import stdtrit

Scores = Mapping[str, Any]


def summarise(objects: Sequence[Scores]) -> dict[str, Any]:
    """Means by category, over objects and over categories, and the paired gain on each baseline."""
    groups = collections.defaultdict(list)
    for scores in objects:
        groups[scores["category"]].append(scores)
    categories = {name: _mean(groups[name]) for name in sorted(groups)}
    return {
        "mean_over_objects": _mean(objects),
        "mean_over_categories": _mean(list(categories.values())),
        "chamfer_interval": _interval([scores["chamfer"] for scores in objects]),
        "gains": {
            name: _interval([scores["baselines"][name] - scores["chamfer"] for scores in objects])
            for name in objects[0]["baselines"]
        },
        "categories": categories,
    }


def _mean(rows: Sequence[Scores]) -> dict[str, Any]:
    return {
        "count": len(rows),
        "chamfer": fmean(row["chamfer"] for row in rows),
        "f_score": fmean(row["f_score"] for row in rows),
        "baselines": {
            name: fmean(row["baselines"][name] for row in rows) for name in rows[0]["baselines"]
        },
    }


def _interval(values: Sequence[float]) -> dict[str, float | None]:
    """The mean, and half the width of its 95% t interval."""
    if len(values) < 2:
        return {"mean": fmean(values), "margin": None}
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return {"mean": fmean(values), "margin": float(stdtrit(len(values) - 1, 0.975) * error)}


def format_report(report: Mapping[str, Any]) -> str:
    """A table for each count of views, then the protocol."""
    protocol = report["protocol"]
    told = "true category given" if protocol["true_category"] else "no category given"
    lines = []
    for result in report["results"]:
        views = f"{result['views']} view{'s' * (result['views'] > 1)}"
        lines += ["", f"{protocol['split']} split, {views}, {told}", *_table(result)]
        lines.append(f"Chamfer {_with_margin(result['chamfer_interval'])}")
        for name, gain in result["gains"].items():
            lines[-1] += f"; gain on the {name} {_with_margin(gain)}"
        lines[-1] += " (95% intervals)"
    lines += [
        "",
        f"Chamfer (lower is better): {protocol['chamfer']}, on {protocol['points']:,} points.",
        f"F-score at {protocol['f_score_threshold']}. Shapes have {protocol['scale']}. "
        "Baselines show Chamfer, given the true category.",
    ]
    return "\n".join(lines)


def _table(result: Mapping[str, Any]) -> list[str]:
    named = [
        *((n if n.isprintable() else repr(n), row) for n, row in result["categories"].items()),
        ("mean over categories", result["mean_over_categories"]),
        ("mean over objects", result["mean_over_objects"]),
    ]
    cells = [["category", "count", "Chamfer", "F-score", *result["gains"]]]
    for name, row in named:
        baselines = (f"{value:.2f}" for value in row["baselines"].values())
        cells.append(
            [name, str(row["count"]), f"{row['chamfer']:.2f}", f"{row['f_score']:.3f}", *baselines]
        )
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, values, widths)]) for name, *values in cells
    ]


def _with_margin(interval: Mapping[str, Any]) -> str:
    margin = "" if interval["margin"] is None else f" +/- {interval['margin']:.2f}"
    return f"{interval['mean']:.2f}{margin}"
