"""A reconstructed shape, and the files that it can be saved as."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from data_prep.errors import UserError
from data_prep.files import staged

SUFFIXES = (".ply", ".glb", ".obj", ".npy")


@dataclasses.dataclass(frozen=True, eq=False)
class Shape:
    """Y is up, the front faces +Z, and the object's bounding box is centred with diagonal 1.

    Attributes:
        points: (N, 3) float32.
        category: The training category that the model took the object for, or was told.
        voxels: (32, 32, 32) bool, or None for a method that predicts points.
    """

    points: np.ndarray
    category: str
    voxels: np.ndarray | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the points in the format that the suffix names: .ply, .glb, .obj or .npy."""
        path = Path(path)
        suffix = checked_suffix(path)
        with staged(path) as draft, draft.open("wb") as file:
            if suffix == ".npy":
                np.save(file, self.points)
            else:
                import trimesh

                trimesh.PointCloud(self.points).export(file, suffix[1:])


def checked_suffix(path: Path) -> str:
    if path.is_dir():
        raise UserError(f"{path} is a folder; give a file name such as {path / 'shape.ply'}")
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} has no known suffix; use {', '.join(SUFFIXES)}")
    return path.suffix.lower()
