"""A reconstructed shape, and the files that it can be saved as."""

import dataclasses
import os
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from data_prep.errors import UserError
from data_prep.files import staged
from data_prep.surfaces import Surface, grid_surface

SUFFIXES = (".ply", ".glb", ".obj", ".npy", ".stl", ".binvox")
_NEED_VOXELS = (".stl", ".binvox")
_SURFACE_POINTS = 2048


@dataclasses.dataclass(frozen=True)
class Match:
    """A retrieved shape, with its cosine similarity to the pictures and its (N, 3) points."""

    id: str
    category: str
    similarity: float
    points: np.ndarray = dataclasses.field(repr=False, compare=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Shape:
    """Y is up, the front faces +Z, and the object's bounding box is centred with diagonal 1.

    Attributes:
        points: (N, 3) float32. For a grid they sample its surface, and an empty grid has none.
        category: The training category that the model took the object for, or was told. None for
            a method that uses no category.
        voxels: (32, 32, 32) bool indexed [x, y, z], or None for a method that predicts points.
        retrieved: For a method that retrieves, the most similar shapes. The first guided it.
    """

    points: np.ndarray
    category: str | None
    voxels: np.ndarray | None = None
    retrieved: tuple[Match, ...] = ()

    @classmethod
    def from_voxels(cls, voxels: np.ndarray, category: str | None = None) -> Self:
        if not voxels.any():
            return cls(np.zeros((0, 3), np.float32), category, voxels)
        return cls(framed_surface(voxels).sample(_SURFACE_POINTS, seed=0), category, voxels)

    @property
    def is_empty(self) -> bool:
        """The model filled no cell."""
        return not len(self.points)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the format that the suffix names.

        Points go to .ply, .glb, .obj or .npy. A grid goes to .binvox or .npy as it is, and to
        .ply, .glb, .obj or .stl as a closed mesh.
        """
        path = Path(path)
        suffix = checked_suffix(path)
        if self.is_empty:
            raise UserError(
                f"the predicted shape is empty, so {path} was not written; "
                "give other pictures, or train for longer"
            )
        if self.voxels is None and suffix in _NEED_VOXELS:
            others = ", ".join(other for other in SUFFIXES if other not in _NEED_VOXELS)
            raise UserError(f"this model predicts points, which {suffix} cannot hold; use {others}")
        with staged(path) as draft, draft.open("wb") as file:
            self._write(file, suffix)

    def _write(self, file: BinaryIO, suffix: str) -> None:
        if suffix == ".npy":
            np.save(file, self.points if self.voxels is None else self.voxels)
            return
        import trimesh

        if self.voxels is None:
            trimesh.PointCloud(self.points).export(file, suffix[1:])
        elif suffix == ".binvox":
            file.write(_binvox(self.voxels))
        else:
            trimesh.Trimesh(*framed_surface(self.voxels), process=False).export(file, suffix[1:])


def checked_suffix(path: Path) -> str:
    if path.is_dir():
        raise UserError(f"{path} is a folder; give a file name such as {path / 'shape.ply'}")
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} has no known suffix; use {', '.join(SUFFIXES)}")
    return path.suffix.lower()


def _binvox(voxels: np.ndarray) -> bytes:
    """trimesh's own header has a comment line, which the usual `binvox_rw.py` cannot read."""
    from trimesh.voxel.runlength import dense_to_rle

    ((x, y, z), cell), side = _placement(voxels), len(voxels)
    header = f"#binvox 1\ndim {side} {side} {side}\ntranslate {x} {y} {z}\nscale {side * cell}\n"
    return f"{header}data\n".encode() + dense_to_rle(voxels.swapaxes(1, 2).ravel(), "u1").tobytes()


def _placement(voxels: np.ndarray) -> tuple[np.ndarray, float]:
    """The grid's lowest corner and a cell's side, which put the full cells in the frame."""
    full = np.argwhere(voxels)
    low, high = full.min(axis=0), full.max(axis=0) + 1
    cell = 1 / float(np.linalg.norm(high - low))
    return -cell * (low + high) / 2, cell


def framed_surface(voxels: np.ndarray) -> Surface:
    """The closed mesh of a grid that is not empty, centred with diagonal 1."""
    (corner, cell), (vertices, faces) = _placement(voxels), grid_surface(voxels)
    return Surface(corner + cell * vertices, faces)
