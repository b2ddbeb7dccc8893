"""Pix3D: photos of furniture, each with a box, a mask, a pose and an exactly matching shape."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.io
from PIL import Image

from data_prep.axes import Z_UP, Axes
from data_prep.errors import UserError, parsing
from data_prep.framing import locate, open_mask
from data_prep.images import open_picture
from data_prep.jobs import Job, Plan, Product
from data_prep.meshes import Mesh, Part, normalise
from data_prep.photos import boxed_record, photo_record
from data_prep.records import product_from_mesh
from data_prep.schema import SHAPES, Entry, category_name
from data_prep.settings import RecordSettings
from data_prep.sources.categories import chosen_categories
from data_prep.sources.mesh_folder import mesh_job
from data_prep.sources.split_lists import SplitList, read_json, split_list
from data_prep.splits import split_of, train_or_validation
from data_prep.surfaces import grid_surface

AXES = Axes("+y", "-z")
_SENSOR_WIDTH = 32  # mm


class Photo(NamedTuple):
    """One item of `pix3d.json`. Its paths are relative, and `projection` is to pixels."""

    picture: str
    mask: str
    model: str
    voxels: str
    category: str
    size: tuple[int, int]
    box: tuple[float, ...]
    projection: np.ndarray
    is_whole: bool

    @classmethod
    def of(cls, item: dict[str, Any]) -> Self:
        width, height = item["img_size"]
        focal = item["focal_length"] * width / _SENSOR_WIDTH
        intrinsics = np.array([[-focal, 0, width / 2], [0, -focal, height / 2], [0, 0, 1]])
        return cls(
            item["img"],
            item["mask"],
            item["model"],
            item["voxel"],
            category_name(item["category"]),
            (width, height),
            tuple(item["bbox"]),
            intrinsics @ np.column_stack([item["rot_mat"], item["trans_mat"]]),
            not (item["truncated"] or item["occluded"] or item["slightly_occluded"]),
        )

    @property
    def key(self) -> tuple[str, str]:
        """As split lists name it: by its label, which for two photos is not their folder."""
        return self.category, PurePosixPath(self.picture).stem

    @property
    def group(self) -> str:
        """The poses of one model share its folder."""
        return str(PurePosixPath(self.model).parent)


def plan(
    root: Path,
    settings: RecordSettings,
    splits: Sequence[Path] = (),
    categories: Sequence[str] = (),
    *,
    chairs: bool = False,
    masked: bool = False,
) -> Plan:
    """`chairs` makes a test split of the whole, unoccluded chairs. `masked` cuts objects out."""
    if not (index := root / "pix3d.json").is_file():
        raise UserError(f"{root} has no pix3d.json; give the folder that the download unpacks to")
    with parsing(index, "list of Pix3D's annotations"):
        photos = [Photo.of(item) for item in read_json(index)]
    if chairs:
        keys = [photo.key for photo in photos if photo.category == "chair" and photo.is_whole]
        listed = SplitList(dict.fromkeys(keys, "test"), [])
    elif splits:
        listed = _published(splits, photos)
    else:
        note = (
            "without --splits, splits are by shape and ours, so scores differ from published ones"
        )
        listed = SplitList({photo.key: split_of(photo.group) for photo in photos}, [note])
    if not listed.splits:
        raise UserError(f"{index} has no such photo")
    wanted = chosen_categories(categories, (category for category, _ in listed.splits))
    carves = bool(splits) and "validation" not in listed.splits.values()

    by_key, shapes, jobs = {photo.key: photo for photo in photos}, {}, []
    for (category, number), split in sorted(listed.splits.items()):
        name = f"{category}/{number}"
        if category not in wanted:
            continue
        split = train_or_validation(name) if carves and split == "train" else split
        if (photo := by_key.get((category, number))) is None:
            jobs.append(Job(Entry(name, category, name, split), name, f"{index} lacks it"))
            continue
        shape = "" if split == "unlabelled" else photo.model
        if shape and shape not in shapes:
            shapes[shape] = _shape_job(root, photo, settings)
        build = functools.partial(_photo, root.absolute(), photo, masked, settings.photo_size)
        entry = Entry(name, category, photo.group, split, True, shape)
        jobs.append(
            Job(entry, str(root / photo.picture), build, [root / photo.picture, root / photo.mask])
        )
    return Plan(
        [*shapes.values(), *jobs],
        listed.notes,
        chairs or bool(splits),
        labelled_share=listed.labelled_share,
    )


def _published(paths: Sequence[Path], photos: list[Photo]) -> SplitList:
    """One list of Pix2Vox's kind, or Mesh R-CNN's test file with or without its training file."""
    contents = [read_json(path) for path in paths]
    if len(paths) == 1 and isinstance(contents[0], list):
        return split_list(paths[0], contents[0], ids_are_global=False)
    keys = {photo.picture: photo.key for photo in photos}
    by_split: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)
    for path, content in zip(paths, contents, strict=True):
        if len(named := [split for split in ("train", "test") if split in path.name]) != 1:
            raise UserError(f"{path} must have 'train' or 'test' in its name, as Mesh R-CNN's do")
        with parsing(path, "split file of Mesh R-CNN"):
            for file in (PurePosixPath(image["file_name"]) for image in content["images"]):
                by_split[named[0]].append(keys.get(str(file), (file.parent.name, file.stem)))
    tested = set(by_split["test"])
    by_split["train"] = by_split["train"] or [key for key in keys.values() if key not in tested]
    items = [{"taxonomy_id": c, split: [n]} for split, own in by_split.items() for c, n in own]
    return split_list(paths[0], items, ids_are_global=False)


def _shape_job(root: Path, photo: Photo, settings: RecordSettings) -> Job:
    entry = Entry(photo.model, photo.category, photo.group, SHAPES)
    if (root / photo.model).exists() or not (grid := root / photo.voxels).exists():
        return mesh_job(entry, root / photo.model, settings, AXES, root)
    return Job(
        entry, str(grid), functools.partial(_from_grid, grid.absolute(), entry.id, settings), [grid]
    )


def _from_grid(path: Path, object_id: str, settings: RecordSettings) -> Product:
    with parsing("it", "MAT file of voxels"):
        # Its axes are the mesh's x, -z and y.
        grid = Z_UP.turn_grid(scipy.io.loadmat(path)["voxel"] > 0)
    if not grid.any():
        raise UserError("it is empty")
    vertices, faces = grid_surface(grid)
    like_its_mesh = normalise(Mesh.of([Part(vertices[faces])]))
    product = product_from_mesh(normalise(like_its_mesh, AXES), object_id, settings)
    return dataclasses.replace(product, notes=("its OBJ file is missing, so this grid stands in",))


def _photo(root: Path, photo: Photo, masked: bool, size: int) -> Product:
    picture = _open_as_annotated(root / photo.picture, photo.size)
    if masked:
        located = locate(picture, "it", root / photo.mask, photo.box)
        return Product(photo_record(located, size, photo.projection))
    if (root / photo.mask).exists():  # a photo with another's mask has its pose in doubt too
        open_mask(root / photo.mask, picture, "it")
    return Product(boxed_record(picture, photo.box, size, photo.projection))


def _open_as_annotated(file: Path, size: tuple[int, int]) -> Image.Image:
    """Upright, unless only its stored orientation has the (width, height) that was annotated."""
    for upright in (True, False):
        if (picture := open_picture(file, upright=upright)).size == size:
            return picture
    raise UserError(
        f"it is {picture.width} × {picture.height} pixels, and annotated as {size[0]} × {size[1]}"
    )
