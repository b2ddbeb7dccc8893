"""Reads the shapes that another program predicted."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from data_prep.axes import Y_UP, Axes
from data_prep.binvox import read_grid
from data_prep.errors import UserError, parsing
from data_prep.files import comparable_name, find_files
from data_prep.mesh_files import MESH_SUFFIXES, check_file_size, load_mesh
from data_prep.meshes import NoTriangles, bounds, into_frame
from data_prep.schema import VOXEL_RESOLUTION
from data_prep.sources.mesh_folder import by_any_name
from data_prep.surfaces import sample_triangles
from recon_jax.inference.shape import Shape
from recon_jax.metrics import PROTOCOL

Frame = Literal["check", "keep", "fit"]

_SUFFIXES = (".npy", ".binvox", *MESH_SUFFIXES)
_USUAL_DIAGONALS, _USUAL_OFFSET = (0.8, 1.15), 0.1
_CHECKED = 64  # shapes


@dataclasses.dataclass(frozen=True)
class ShapeFolder:
    """A file for each object, named by its id.

    Attributes:
        frame: "fit" centres and scales each cloud or mesh by its own bounding box, and "keep"
            takes it as it is. "check" keeps them too, unless they look to be in another frame.
        threshold: Above which a grid of probabilities is full.
    """

    folder: Path
    axes: Axes = Y_UP
    frame: Frame = "check"
    threshold: float | None = None

    def files(self, ids: Sequence[str]) -> dict[str, Path]:
        """By id, for those that have one."""
        if not self.folder.is_dir():
            raise UserError(f"{self.folder} is not a folder; give the one that holds the shapes")
        by_name = by_any_name(find_files(self.folder, _SUFFIXES))
        found: dict[str, Path] = {}
        for id_ in ids:
            own = Path(id_)
            names = id_, (own.parent / own.stem).as_posix(), own.name, own.stem
            matches = next((by_name[n] for n in map(comparable_name, names) if n in by_name), set())
            if len(matches) > 1:
                first, second, *_ = sorted(matches)
                raise UserError(f"'{id_}' is both {first} and {second} in {self.folder}; keep one")
            found.update((id_, self.folder / file) for file in matches)
        owners: dict[Path, str] = {}
        for id_, file in found.items():
            if (other := owners.setdefault(file, id_)) != id_:
                raise UserError(f"{file} could be '{other}' or '{id_}'; name it by its whole id")
        return found

    def check_frame(self, files: Sequence[Path]) -> None:
        """Scores in another frame would be wrong, and look like a poor model's."""
        if self.frame != "check":
            return
        shapes = map(self.read, files[:: -(-len(files) // _CHECKED)])
        if not (boxes := [bounds(s.points) for s in shapes if s.voxels is None]):
            return
        diagonal = np.median([np.linalg.norm(high - low) for low, high in boxes])
        offset = np.median([np.linalg.norm(high + low) / 2 for low, high in boxes])
        if not (_USUAL_DIAGONALS[0] < diagonal < _USUAL_DIAGONALS[1] and offset < _USUAL_OFFSET):
            raise UserError(
                f"the shapes in {self.folder} have a diagonal of {diagonal:.3g} and lie "
                f"{offset:.2g} off centre, where the truths have 1 and 0; add --frame fit to "
                "centre and scale each, or --frame keep to score them as they are"
            )

    def read(self, file: Path) -> Shape:
        try:
            check_file_size(file.stat().st_size)
            values = _values(file)
            if values.shape == (VOXEL_RESOLUTION,) * 3:
                return Shape.from_voxels(self.axes.turn_grid(self._occupied(values)))
            return Shape(self._cloud(values), None)
        except UserError as error:
            raise UserError(f"{file} cannot be scored: {error}") from error

    def _occupied(self, grid: np.ndarray) -> np.ndarray:
        if np.isin(grid, (0, 1)).all():
            return grid.astype(bool)
        if self.threshold is None:
            raise UserError("its cells are not all 0 or 1; add --threshold")
        return grid > self.threshold

    def _cloud(self, points: np.ndarray) -> np.ndarray:
        if points.ndim != 2 or points.shape[1] not in (3, 6) or not len(points):
            raise UserError(f"its shape is {points.shape}, not (N, 3) or (32, 32, 32)")
        points = points[:, :3].astype(np.float64)
        if self.frame == "fit" and np.ptp(points, axis=0).any():
            points = into_frame(points, Y_UP)[0]
        if len(points) > PROTOCOL.points:  # more points would score better for the same shape
            points = np.random.default_rng(0).choice(points, PROTOCOL.points, replace=False)
        return (points @ self.axes.turn.T).astype(np.float32)


def _values(file: Path) -> np.ndarray:
    """A grid, or points in the file's own coordinates."""
    suffix = file.suffix.casefold()
    if suffix == ".binvox":
        return read_grid(file)
    with parsing("it", f"{suffix} file"):
        values = np.load(file) if suffix == ".npy" else _surface_points(file)
        values = values.reshape(
            [side for side in values.shape[:-2] if side > 1] + [*values.shape[-2:]]
        )
        if not np.isfinite(values).all():
            raise ValueError("some of its values are not finite")
        return values


def _surface_points(file: Path) -> np.ndarray:
    try:
        mesh = load_mesh(file)
    except NoTriangles:
        import trimesh

        clouds: list[Any] = trimesh.load_scene(file, process=False).dump()
        return np.concatenate([np.zeros((0, 3)), *(cloud.vertices for cloud in clouds)])
    points = sample_triangles(mesh.triangles, PROTOCOL.points, np.random.default_rng(0))
    return points @ mesh.placement[:3, :3].T + mesh.placement[:3, 3]
