"""Draws inputs, predictions and truths side by side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from data_prep.cameras import Camera, project
from data_prep.surfaces import area_normals, framed_surface

_CELL, _LABEL_WIDTH = 160, 130
_CAMERA = Camera(azimuth=35, elevation=25, distance=1.3)
_NEAR, _FAR = np.array([20, 50, 130]), np.array([170, 210, 235])
_LIGHT = np.array([0.25, 0.85, 0.5])


class Column(NamedTuple):
    """One object: its (S, S, 4) input, and clouds or grids by the names of their rows."""

    pixels: np.ndarray
    shapes: dict[str, np.ndarray]


def draw_sheet(columns: Sequence[Column]) -> Image.Image:
    labels = ["input", *columns[0].shapes]
    sheet = Image.new("RGB", (_LABEL_WIDTH + _CELL * len(columns), _CELL * len(labels)), "white")
    for row, label in enumerate(labels):
        ImageDraw.Draw(sheet).text((8, (row + 0.45) * _CELL), label, "black", font_size=15)
    for number, column in enumerate(columns):
        cells = [Image.fromarray(column.pixels), *map(_draw, column.shapes.values())]
        for row, cell in enumerate(cells):
            cell = cell.resize((_CELL, _CELL), Image.Resampling.LANCZOS)
            sheet.paste(cell, (_LABEL_WIDTH + number * _CELL, row * _CELL), cell)
    return sheet


def _draw(shape: np.ndarray) -> Image.Image:
    return _draw_cloud(shape) if shape.ndim == 2 else _draw_grid(shape)


def _draw_grid(voxels: np.ndarray) -> Image.Image:
    """Its surface's triangles from back to front, paler where they face the light."""
    picture = Image.new("RGBA", (3 * _CELL, 3 * _CELL))
    if not voxels.any():
        return picture
    draw, (vertices, faces) = ImageDraw.Draw(picture), framed_surface(voxels)
    triangles = vertices[faces]
    normals = area_normals(triangles)
    visible = np.flatnonzero((normals * (_CAMERA.position - triangles[:, 0])).sum(axis=1) > 0)
    order = visible[np.argsort(-triangles[visible].sum(axis=1) @ _CAMERA.axes[2])]
    light = (normals @ _LIGHT / np.linalg.norm(normals, axis=1)).clip(0, 1)
    corners = (project(_CAMERA.projection, vertices) * picture.width)[faces].reshape(-1, 6)
    for outline, colour in zip(corners[order].tolist(), _colours(light[order]), strict=True):
        draw.polygon(outline, colour)
    return picture


def _draw_cloud(points: np.ndarray) -> Image.Image:
    """Dots from back to front, paler with distance."""
    picture = Image.new("RGBA", (3 * _CELL, 3 * _CELL))
    draw = ImageDraw.Draw(picture)
    depths = (0.5 + 1.5 * points @ _CAMERA.axes[2]).clip(0, 1)
    centres = project(_CAMERA.projection, points) * picture.width
    order = np.argsort(-depths)
    for centre, colour in zip(centres[order].tolist(), _colours(depths[order]), strict=True):
        draw.circle(centre, 3, colour)
    return picture


def _colours(paleness: np.ndarray) -> list[tuple[int, ...]]:
    return list(map(tuple, (_NEAR + paleness[:, None] * (_FAR - _NEAR)).astype(int).tolist()))
