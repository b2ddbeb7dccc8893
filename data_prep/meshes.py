"""Coloured and textured triangles, and their move into the common frame."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from data_prep.axes import Y_UP, Axes
from data_prep.errors import UserError
from data_prep.surfaces import area_normals

MAX_FACES = 10_000_000
PLAIN_GREY = 160
_FURTHEST = 1e30


class NoTriangles(UserError):
    """The file may still hold points."""


class Part(NamedTuple):
    """The triangles of one material. The fields are as in `Mesh`, and `colours` may broadcast."""

    triangles: np.ndarray
    colours: np.ndarray | int = PLAIN_GREY
    uv: np.ndarray | None = None
    texture: Image.Image | None = None


@dataclasses.dataclass(frozen=True)
class Mesh:
    """A two-sided triangle soup, since real meshes are seldom closed or consistently wound.

    Attributes:
        triangles: (F, 3, 3) corner positions.
        colours: (F, 3, 3) corner colours, sRGB from 0 to 255. They tint a texture.
        materials: (F,) the number of each face's material.
        textures: For each material, its RGB picture or None.
        uv: (F, 3, 2) corner positions in a texture, right and up, which repeat past 0 and 1.
        placement: (4, 4) from these coordinates back to those of the mesh's file.
        notes: What the file asked for and did not get, such as a missing texture.
    """

    triangles: np.ndarray
    colours: np.ndarray
    materials: np.ndarray
    textures: tuple[Image.Image | None, ...]
    uv: np.ndarray | None = None
    placement: np.ndarray = dataclasses.field(default_factory=lambda: np.eye(4))
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, parts: Sequence[Part], notes: Sequence[str] = ()) -> Self:
        counts = [len(part.triangles) for part in parts]
        if not sum(counts):
            raise NoTriangles("it holds no triangles")
        textures, uv = tuple(None if p.uv is None else p.texture for p in parts), None
        if any(textures):
            blank = np.zeros((max(counts), 3, 2), np.float32)
            each = [blank[: len(p.triangles)] if p.uv is None else p.uv for p in parts]
            uv = np.nan_to_num(np.concatenate(each, dtype=np.float32), posinf=0, neginf=0)
        return cls(
            np.concatenate([part.triangles for part in parts]),
            np.concatenate(
                [np.broadcast_to(p.colours, p.triangles.shape) for p in parts], dtype="f4"
            ),
            np.repeat(np.arange(len(parts), dtype=np.int32), counts),
            textures,
            uv,
            notes=tuple(dict.fromkeys(notes)),
        )

    def area_normals(self) -> np.ndarray:
        """(F, 3) face normals, each as long as twice its face's area."""
        return area_normals(self.triangles)


def check_face_count(count: int) -> None:
    if count > MAX_FACES:
        raise UserError(f"it has more than {MAX_FACES:,} faces; simplify it")


def normalise(mesh: Mesh, axes: Axes = Y_UP) -> Mesh:
    """Drops faces without area, centres the bounding box, scales its diagonal to 1 and turns it."""
    if not (np.abs(mesh.triangles) <= _FURTHEST).all():
        raise UserError("some of its coordinates are not finite, or are absurdly large")
    kept = np.flatnonzero(mesh.area_normals().any(axis=1))
    if not len(kept):
        raise UserError("its surface has no area")
    corners, placement = into_frame(mesh.triangles[kept].reshape(-1, 3), axes)
    triangles = corners.reshape(-1, 3, 3)
    still = area_normals(triangles).any(axis=1)  # rounding flattens some slivers
    kept = kept[still]
    return dataclasses.replace(
        mesh,
        triangles=triangles[still],
        colours=mesh.colours[kept],
        materials=mesh.materials[kept],
        uv=None if mesh.uv is None else mesh.uv[kept],
        placement=placement,
    )


def into_frame(points: np.ndarray, axes: Axes) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) points in the common frame, and the (4, 4) transform that takes them back."""
    low, high = bounds(points)
    centre, diagonal = (low + high) / 2, np.linalg.norm(high - low)
    back = np.vstack([np.column_stack([axes.turn.T * diagonal, centre]), [0, 0, 0, 1]])
    return (points - centre) / diagonal @ axes.turn.T, back


def bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest corner of (..., 3) points."""
    # NumPy reduces one long column many times faster than many short rows.
    columns = points.reshape(-1, 3).T
    return np.array([c.min() for c in columns]), np.array([c.max() for c in columns])
