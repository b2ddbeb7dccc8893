"""An evaluation as one HTML file that needs no network."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import plotly.io
from plotly.offline import get_plotlyjs

from data_prep.files import staged
from data_prep.images import encode_png
from data_prep.surfaces import Surface, framed_surface
from recon_jax.evaluation.summary import SCORES, Scores, main_score
from recon_jax.evaluation.tables import Report, conditions, definitions, named_rows
from recon_jax.inference.viewer import PLOT_OPTIONS, figure
from recon_jax.markup import with_margin


class Exhibit(NamedTuple):
    """One object to show: its (S, S, 4) picture, and two clouds or grids."""

    rank: str
    scores: Scores
    pixels: np.ndarray
    prediction: np.ndarray
    truth: np.ndarray


def exhibited(objects: Sequence[Scores]) -> dict[str, int]:
    """The places of the best, the median and the worst."""
    name = main_score(objects[0])
    order = sorted(range(len(objects)), key=lambda n: -SCORES[name].better * objects[n][name])
    return {"Best": order[0], "Median": order[len(order) // 2], "Worst": order[-1]}


def write_page(path: Path, report: Report, exhibits: Sequence[Exhibit]) -> None:
    main = main_score(exhibits[0].scores)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("recon_jax.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["interval"] = with_margin
    page = templates.get_template("page.html").render(
        report=report,
        conditions=conditions(report["protocol"]),
        definitions=definitions(report["protocol"]),
        scores=SCORES,
        main=main,
        named_rows=named_rows,
        exhibits=[_shown(exhibit) for exhibit in exhibits],
        options=PLOT_OPTIONS,
        plotly=get_plotlyjs(),
    )
    with staged(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _shown(exhibit: Exhibit) -> dict[str, Any]:
    """No name goes into a figure, since Plotly reads markup in its text."""
    plot = figure([_drawable(exhibit.prediction), _drawable(exhibit.truth)])
    picture = base64.b64encode(encode_png(exhibit.pixels)).decode()
    return exhibit._asdict() | {"picture": picture, "figure": plotly.io.to_json(plot)}


def _drawable(shape: np.ndarray) -> np.ndarray | Surface:
    if shape.ndim == 2:
        return shape
    return framed_surface(shape) if shape.any() else np.zeros((0, 3))
