"""Lays out an evaluation's report as text."""

from collections.abc import Mapping, Sequence
from typing import Any

Report = Mapping[str, Any]


def format_report(report: Report) -> str:
    """The tables that the method's paper has, then the protocol."""
    lines = _voxel_lines(report) if "iou" in report["protocol"] else _point_lines(report)
    if unscored := report["protocol"]["unscored"]:
        lines.append(
            f"This is not the whole split: {unscored:,} objects are unusable or lack shapes."
        )
    return "\n".join(lines)


def _point_lines(report: Report) -> list[str]:
    protocol, lines = report["protocol"], []
    told = "true category given" if protocol["true_category"] else "no category given"
    for result in report["results"]:
        titles = ["Chamfer", "F-score", *result["gains"], "squared", "point IoU", "ceiling"]
        cells = [["category", "count", *titles]]
        for name, row in _named_rows(result):
            scores = f"{row['chamfer']:.2f}", f"{row['f_score']:.3f}"
            in_chamfer = (f"{x:.2f}" for x in (*row["baselines"].values(), row["squared_chamfer"]))
            ious = (f"{row[score]:.3f}" for score in ("point_iou", "point_iou_ceiling"))
            cells.append([name, str(row["count"]), *scores, *in_chamfer, *ious])
        lines += ["", f"{_split(protocol)}, {_views(result)}, {told}", *_aligned(cells)]
        lines.append(f"Chamfer {_with_gains(result, 'chamfer', digits=2)}")
    predicted = protocol.get("predicted_points", protocol["points"])
    points = f"{predicted:,} predicted and " * (predicted != protocol["points"])
    points += f"{protocol['points']:,} {'true ' * bool(points)}points"
    return [
        *lines,
        "",
        f"Chamfer (lower is better): {protocol['chamfer']}, on {points}.",
        f"F-score at {protocol['f_score_threshold']}. Shapes have {protocol['scale']}. "
        "Baselines show Chamfer; a prior is that of the true category.",
        f"The last three columns take {protocol['sparse_points']:,} points, with "
        f"{protocol['sparse_scale']}. Squared: {protocol['squared_chamfer']}.",
        f"Point IoU: {protocol['point_iou']}, {protocol['point_cells']}. "
        f"Ceiling: {protocol['point_iou_ceiling']}.",
    ]


def _voxel_lines(report: Report) -> list[str]:
    protocol, results = report["protocol"], report["results"]
    counts = [_views(result) for result in results]
    by_category = [["category", "count", *counts, *results[0]["gains"]]]
    for (name, row), *others in zip(*map(_named_rows, results), strict=True):
        scores = row["iou"], *(other["iou"] for _, other in others), *row["baselines"].values()
        by_category.append([name, str(row["count"]), *(f"{score:.3f}" for score in scores)])
    by_views, means = [["", *counts]], [result["mean_over_objects"] for result in results]
    for title, name in ("IoU", "iou"), ("F-Score@1%", "surface_f_score"), ("Chamfer", "chamfer"):
        if name in means[0]:
            by_views.append(
                [title, *(f"{m[name]:.{2 if name == 'chamfer' else 4}f}" for m in means)]
            )
    by_views.append(["empty", *(str(sum(o["empty"] for o in r["objects"])) for r in results)])
    return [
        *("", f"{_split(protocol)}, IoU by category", *_aligned(by_category)),
        *("", f"{_split(protocol)}, means over objects", *_aligned(by_views)),
        f"IoU from {counts[0]} {_with_gains(results[0], 'iou', digits=3)}",
        "",
        f"IoU (higher is better): {protocol['iou']}, at a threshold of {protocol['threshold']}.",
        f"F-Score@1%: {protocol['surface_f_score']}, on {protocol['surface_points']:,} points, at "
        f"{protocol['surface_f_score_threshold']} where {protocol['surface_scale']}.",
        f"Chamfer (lower is better): {protocol['chamfer']}, on {protocol['points']:,} points, at "
        f"{protocol['scale']}.",
        "An empty prediction scores 0, and the Chamfer of one point at the centre.",
    ]


def _split(protocol: Report) -> str:
    source = protocol["backgrounds"]
    named = "generated backgrounds" if source == "generated" else f"backgrounds from {source}"
    photos = f" with {protocol['photos']:,} photos" * bool(protocol["photos"])
    return f"{protocol['split']} split{photos}" + f" on {named}" * bool(source)


def _views(result: Report) -> str:
    return f"{result['views']} view{'s' * (result['views'] > 1)}"


def _named_rows(result: Report) -> list[tuple[str, Report]]:
    return [
        *((n if n.isprintable() else repr(n), row) for n, row in result["categories"].items()),
        ("mean over categories", result["mean_over_categories"]),
        ("mean over objects", result["mean_over_objects"]),
    ]


def _aligned(cells: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, values, widths)]) for name, *values in cells
    ]


def _with_gains(result: Report, score: str, digits: int) -> str:
    def with_margin(interval: Report) -> str:
        margin = "" if interval["margin"] is None else f" +/- {interval['margin']:.{digits}f}"
        return f"{interval['mean']:.{digits}f}{margin}"

    gains = (f"; gain on the {name} {with_margin(gain)}" for name, gain in result["gains"].items())
    return f"{with_margin(result[f'{score}_interval'])}{''.join(gains)} (95% intervals)"
