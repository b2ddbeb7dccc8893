"""Shapes as Plotly figures that can be turned, and need no network."""

import sys
import webbrowser
from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from data_prep.files import cache_folder, digest, staged
from data_prep.surfaces import Surface

PLOT_OPTIONS = {"displayModeBar": False, "responsive": True}
_LIGHT = {
    "lighting": {"ambient": 0.4, "diffuse": 0.6, "specular": 0.05, "facenormalsepsilon": 0},
    "lightposition": {"x": 1e5, "y": 6e4, "z": 4e4},
}
_SHADES = [[0, "#143282"], [1, "#78b4dc"]]


def figure(shapes: Sequence[np.ndarray | Surface], reach: float = 0.5) -> go.Figure:
    """(N, 3) clouds and meshes side by side at one scale, within `reach` of the centre."""
    result = make_subplots(
        1, len(shapes), specs=[[{"type": "scene"}] * len(shapes)], horizontal_spacing=0
    )
    for number, shape in enumerate(shapes):
        result.add_trace(_trace(shape), 1, number + 1)
        corners = shape.vertices if isinstance(shape, Surface) else shape
        reach = max(reach, float(np.abs(corners).max(initial=0)))
    axis = {"range": [-reach, reach], "visible": False}
    result.update_scenes(
        xaxis=axis,
        yaxis=axis,
        zaxis=axis,
        aspectmode="cube",
        camera={"eye": {"x": 1.1, "y": 0.8, "z": 0.6}},
    )
    return result.update_layout(
        template="none", showlegend=False, hovermode=False, margin=dict.fromkeys("lrtb", 0)
    )


def show(plot: go.Figure) -> None:
    """In the notebook if there is one, and else in the browser."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        plot.show(config=PLOT_OPTIONS)
        return
    # Plotly's own way waits for a browser to ask for the page, which on a server none does.
    page = cache_folder().resolve() / "shown" / f"{digest(plot.to_json())}.html"
    with staged(page) as draft:
        plot.write_html(draft, PLOT_OPTIONS)
    if not webbrowser.open(page.as_uri()):
        print(f"No browser was found; open {page} in one")


def _trace(shape: np.ndarray | Surface) -> go.Mesh3d | go.Scatter3d:
    # Plotly turns a scene about its z, so the axes go round by one, which does not mirror.
    y, z, x = np.asarray(shape.vertices if isinstance(shape, Surface) else shape, np.float32).T
    if isinstance(shape, Surface):
        i, j, k = shape.faces.T
        return go.Mesh3d(x=x, y=y, z=z, i=i, j=j, k=k, color="#6496cd", flatshading=True, **_LIGHT)
    marker = {"size": 2, "color": z, "colorscale": _SHADES}
    return go.Scatter3d(x=x, y=y, z=z, mode="markers", marker=marker)
