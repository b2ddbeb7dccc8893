"""Finds and reads the files of 3D-R2N2, AtlasNet and ShapeNetCore, into the common frame."""

import collections
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_prep.axes import Axes
from data_prep.binvox import read_grid
from data_prep.cameras import DISTANCE, Camera
from data_prep.errors import UserError, parsing
from data_prep.framing import is_blank
from data_prep.images import open_picture
from data_prep.mesh_files import load_mesh
from data_prep.meshes import Mesh
from data_prep.schema import category_name
from data_prep.sources.split_lists import Key, read_json

V1, V2 = Axes("+y", "+x"), Axes("+y", "-z")
_NAMES = {
    "02691156": "aeroplane",
    "02828884": "bench",
    "02933112": "cabinet",
    "02958343": "car",
    "03001627": "chair",
    "03211117": "display",
    "03636649": "lamp",
    "03691459": "speaker",
    "04090263": "rifle",
    "04256520": "sofa",
    "04379243": "table",
    "04401088": "telephone",
    "04530566": "watercraft",
}
# Each download's folder: the part that it holds, and what follows an object's id in it.
# Of two folders with one part, the later wins.
_LAYOUT = {
    "ShapeNetV1Renderings": ("rendering", "/rendering"),
    "ShapeNetRendering": ("rendering", "/rendering"),
    "ShapeNetVox32": ("binvox", "/model.binvox"),
    "ShapeNetV1PointCloud": ("cloud", ".points.ply.npy"),
    "ShapeNetCore.v2": ("mesh", "/models/model_normalized.obj"),
    "ShapeNetCore.v1": ("mesh", "/model.obj"),
}


class Files(NamedTuple):
    """What there is of one object."""

    rendering: Path | None = None
    binvox: Path | None = None
    cloud: Path | None = None
    mesh: Path | None = None


class Tree:
    """A folder that holds any of the downloads, or is one of them."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise UserError(f"{root} is not a folder; give the one that holds the downloads")
        place = Path(os.path.abspath(root))  # noqa: PTH100, since a link's own name counts
        found = {folder.name.casefold(): folder for folder in [place, *place.iterdir()]}
        folders = {name: found[name.casefold()] for name in _LAYOUT if name.casefold() in found}
        self.root, self._names = root, dict(_NAMES)
        self.objects: dict[Key, Files] = collections.defaultdict(Files)
        for name, folder in folders.items():
            self._add(folder, *_LAYOUT[name])
        self.objects = dict(self.objects)
        if not self.objects:
            raise UserError(f"{root} holds none of {', '.join(_LAYOUT)}; unpack them there")

    def category(self, synset: str) -> str:
        """Its number, if neither the benchmark nor a `taxonomy.json` names it."""
        return self._names.get(synset, synset)

    def _add(self, folder: Path, part: str, ending: str) -> None:
        for synset in folder.glob("[0-9]*/"):
            for child in synset.glob("[!.]*"):
                name = child.name.removesuffix(ending)
                if (path := synset / f"{name}{ending}").exists():
                    key = synset.name, name
                    self.objects[key] = self.objects[key]._replace(**{part: path})
        if (taxonomy := folder / "taxonomy.json").is_file():
            with parsing(taxonomy, "taxonomy"):
                for item in read_json(taxonomy):
                    name = category_name(item["name"].split(",")[0])
                    self._names.setdefault(item["synsetId"], name)


def read_mesh(path: Path) -> Mesh:
    is_v2 = path.parent.name == "models"
    try:
        return load_mesh(path, V2, path.parent.parent) if is_v2 else load_mesh(path, V1)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def read_renderings(folder: Path, most: int) -> tuple[list[bytes], np.ndarray]:
    """The first PNG files as they are, and their (V, 3, 4) projections."""
    metadata = folder / "rendering_metadata.txt"
    with parsing(metadata, "list of cameras"):
        rows = [list(map(float, line.split())) for line in metadata.read_bytes().splitlines()]
        # Its azimuth turns the other way, and its last column is not the real field of view.
        cameras = [Camera(-row[0], row[1], DISTANCE * row[3]) for row in rows if row][:most]
        projections = np.stack([camera.projection for camera in cameras])
    views = []
    for number in range(len(cameras)):
        file = folder / f"{number:02d}.png"
        if is_blank(open_picture(file)):
            raise UserError(f"{file} is blank")
        views.append(file.read_bytes())
    return views, projections


def read_binvox(path: Path) -> np.ndarray:
    """(32, 32, 32) bool. The shape is centred in its grid, whatever the header's translation."""
    grid = read_grid(path)
    if not grid.any():
        raise UserError(f"{path} is empty")
    return V1.turn_grid(grid)


def read_cloud(path: Path, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 3) of its points, shuffled so that any run of them is a fair sample."""
    with parsing(path, "NumPy file of points"):
        points = np.load(path)[:, :3]
        if not np.isfinite(points).all():
            raise ValueError("some are not finite")
        if len(points) < count:
            raise UserError(f"{path} has {len(points):,} points; lower --points")
        return (points[rng.permutation(len(points))[:count]] @ V1.turn.T).astype(np.float32)
