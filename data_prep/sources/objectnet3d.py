"""ObjectNet3D: photos of many objects, each with a box, a pose and the nearest CAD model."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io

from data_prep.axes import Z_UP
from data_prep.cameras import Camera
from data_prep.errors import UserError, parsing
from data_prep.images import SUFFIXES, open_picture
from data_prep.jobs import Job, Plan, Product
from data_prep.meshes import into_frame
from data_prep.parallel import attempt, attempts
from data_prep.photos import boxed_record
from data_prep.records import generators
from data_prep.schema import SHAPES, Entry, Record, category_name
from data_prep.settings import RecordSettings
from data_prep.sources.categories import chosen_categories
from data_prep.sources.mesh_folder import mesh_job
from data_prep.sources.split_lists import SplitList, split_list
from data_prep.splits import split_of, train_or_validation

_ANNOTATIONS_AT_ONCE = 256
_LEAST_POINTS = 2048


class Sighting(NamedTuple):
    """One object in a photo. `projection` is from its CAD model's coordinates to pixels."""

    category: str
    shape: str
    box: tuple[float, ...]
    projection: np.ndarray | None


def plan(
    root: Path, settings: RecordSettings, categories: Sequence[str] = (), workers: int | None = None
) -> Plan:
    shapes = _shape_jobs(root, settings)
    if not shapes:
        raise UserError(
            f"{root} has no CAD/off folder; give the folder that the downloads unpack to"
        )
    wanted = chosen_categories(categories, (job.entry.category for job in shapes.values()))
    jobs = [job for job in shapes.values() if job.entry.category in wanted]
    listed, is_listed = _splits(root)
    pictures = {f.stem: f for f in root.glob("Images/[!.]*") if f.suffix.casefold() in SUFFIXES}
    names = sorted(name for _, name in listed.splits)
    files = [root.absolute() / "Annotations" / f"{name}.mat" for name in names]
    chunks = [
        files[n : n + _ANNOTATIONS_AT_ONCE] for n in range(0, len(files), _ANNOTATIONS_AT_ONCE)
    ]
    read = attempts(_read_many, chunks, workers if len(chunks) > 1 else 1, "annotations", "batch")
    results = (
        each
        for chunk, own in zip(chunks, read, strict=True)
        for each in ([own] * len(chunk) if isinstance(own, UserError) else own)
    )
    unmatched = 0
    for name, file, sightings in zip(names, files, results, strict=True):
        split = listed.splits["", name]
        if isinstance(sightings, UserError):
            jobs.append(Job(Entry(name, "", name, split), str(file), str(sightings)))
            continue
        for number, seen in enumerate(sightings, 1):
            if categories and seen.category not in wanted:
                continue
            if not seen.shape:
                unmatched += 1
                continue
            entry = Entry(f"{name}/{number}", seen.category, "", split, True, seen.shape)
            origin = f"object {number} of {pictures.get(name, file)}"
            if name not in pictures:
                jobs.append(Job(entry, origin, f"its picture is not in {root / 'Images'}"))
            elif seen.shape not in shapes:
                jobs.append(Job(entry, origin, f"its CAD model {seen.shape} is missing"))
            else:
                build = functools.partial(
                    _photo, pictures[name].absolute(), seen, settings.photo_size
                )
                jobs.append(Job(entry, origin, build, [pictures[name]]))
    notes = [f"left out {unmatched:,} objects that were given no CAD model"] * bool(unmatched)
    return Plan(jobs, [*listed.notes, *notes], is_listed)


def read_annotation(path: Path) -> list[Sighting]:
    with parsing("it", "annotation"):
        record = scipy.io.loadmat(str(path), appendmat=False, simplify_cells=True)["record"]
        objects = record["objects"]
        return list(map(_sighting, [objects] if isinstance(objects, dict) else objects))


def _read_many(paths: list[Path]) -> list[list[Sighting] | UserError]:
    return [attempt(read_annotation, path) for path in paths]


def _sighting(item: dict[str, Any]) -> Sighting:
    category, number = category_name(item["class"]), _number(item, "cad_index")
    left, top, right, bottom = map(float, item["bbox"])
    shape = f"{category}/{int(number):02d}" if number else ""
    box = left - 1, top - 1, right, bottom  # MATLAB counts pixels from 1, and includes the last
    viewpoint = item.get("viewpoint")
    projection = _projection(viewpoint) if isinstance(viewpoint, dict) else None
    return Sighting(category, shape, box, projection)


def _number(fields: dict[str, Any], *names: str) -> float | None:
    """The first of those fields that is not empty."""
    return next((float(fields[n]) for n in names if np.size(fields.get(n, ())) == 1), None)


def _projection(viewpoint: dict[str, Any]) -> np.ndarray | None:
    azimuth, elevation = (_number(viewpoint, n, f"{n}_coarse") for n in ("azimuth", "elevation"))
    distance, x, y = (_number(viewpoint, name) for name in ("distance", "px", "py"))
    if azimuth is None or elevation is None or not distance or x is None or y is None:
        return None
    focal = (_number(viewpoint, "focal") or 1) * (_number(viewpoint, "viewport") or 2000)
    roll = np.radians(_number(viewpoint, "theta") or 0)
    cos, sin = focal * np.cos(roll), focal * np.sin(roll)
    intrinsics = np.array([[cos, sin, x - 0.5], [-sin, cos, y - 0.5], [0, 0, 1]])
    camera = Camera(azimuth, elevation, distance)
    return intrinsics @ np.column_stack([camera.axes @ Z_UP.turn, -camera.axes @ camera.position])


def _splits(root: Path) -> tuple[SplitList, bool]:
    """By picture, so that the objects of one stay together, and whether they are published."""
    folder, lists = root / "Image_sets", {}
    for key in ("train", "val", "test"):
        if (file := folder / f"{key}.txt").is_file():
            with parsing(file, "list of pictures"):
                lists[key] = file.read_text(encoding="utf-8-sig").split()
    if not lists:
        names = [file.stem for file in root.glob("Annotations/[!.]*.mat")]
        note = f"without {folder} the splits are ours, so scores differ from published ones"
        return SplitList({("", name): split_of(name) for name in names}, [note]), False
    listed = split_list(folder, [{"taxonomy_id": "", **lists}], ids_are_global=False)
    if "validation" not in listed.splits.values():
        trained = [key for key, split in listed.splits.items() if split == "train"]
        listed.splits.update({key: train_or_validation(key[1]) for key in trained})
    return listed, True


def _shape_jobs(root: Path, settings: RecordSettings) -> dict[str, Job]:
    """The CAD models or, in their place, the clouds that PoseFromShape sampled from them."""
    jobs = {}
    for file in sorted(root.glob("pointcloud/*/[0-9][0-9]/compressed.ply")):
        entry = _shape_entry(file.parts[-3], file.parts[-2])
        build = functools.partial(_from_cloud, file.absolute(), entry.id, settings)
        jobs[entry.id] = Job(entry, str(file), build, [file])
    for file in sorted(root.glob("CAD/off/*/[0-9][0-9].off")):  # NN_name.off are anchor points
        entry = _shape_entry(file.parent.name, file.stem)
        jobs[entry.id] = mesh_job(entry, file, settings, Z_UP)
    return jobs


def _shape_entry(folder: str, number: str) -> Entry:
    name = f"{category_name(folder)}/{number}"
    return Entry(name, category_name(folder), name, SHAPES)


def _from_cloud(path: Path, object_id: str, settings: RecordSettings) -> Product:
    import trimesh

    with parsing("it", "PLY file of points"):
        cloud = trimesh.load(path, process=False)
        if not isinstance(cloud, trimesh.PointCloud) or len(cloud.vertices) < _LEAST_POINTS:
            raise ValueError(f"it is not a cloud of {_LEAST_POINTS:,} or more")
    points, placement = into_frame(np.asarray(cloud.vertices), Z_UP)
    chosen = generators(object_id, settings)[1].permutation(points)[: settings.points]
    return Product(Record([], points=chosen.astype(np.float32)), placement)


def _photo(file: Path, seen: Sighting, size: int) -> Product:
    picture = open_picture(file, upright=False)  # as MATLAB showed it to be annotated
    return Product(boxed_record(picture, seen.box, size, seen.projection))
