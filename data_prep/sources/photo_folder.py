"""A user's photos: of their meshes, or of other objects, without shapes."""

import dataclasses
import functools
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from data_prep.errors import UserError
from data_prep.files import comparable_name, find_files
from data_prep.images import SUFFIXES
from data_prep.jobs import Job, Plan
from data_prep.photos import product_from_photo
from data_prep.schema import Entry
from data_prep.settings import RecordSettings
from data_prep.sources.mesh_folder import by_any_name, only_match
from data_prep.sources.tables import find_table, read_table

_BOX = ("left", "top", "right", "bottom")
_COLUMNS = ("photo", "mesh", "mask", *_BOX)
# These are listed too, so that each is named as unreadable instead of being passed over.
_OTHER_SUFFIXES = (".heic", ".heif", ".avif", ".jxl")
_MASK_ENDING = re.compile(r"[ ._-]mask$")
_COUNTER = re.compile(r"(?:[ ._-]+\d+| ?\(\d+\))$")


class Photo(NamedTuple):
    """`mesh` is the name that a table gives."""

    file: Path
    mask: Path | None = None
    box: tuple[float, ...] | None = None
    mesh: str = ""


def with_photos(
    plan: Plan, settings: RecordSettings, paired: Path | None, unlabelled: Sequence[Path]
) -> Plan:
    """Adds the photos of the plan's meshes that are in `paired`, and unlabelled ones."""
    jobs, notes = list(plan.jobs), list(plan.notes)
    if paired:
        jobs += _paired_jobs(paired, list_photos(paired, notes), plan.jobs, settings)
    # One of these may be held out, and another crop of it would not be recognised later.
    taken = {f.resolve() for job in jobs if unlabelled and job.entry.photo for f in job.inputs}
    for number, folder in enumerate(unlabelled):
        prefix = f"unlabelled{number + 1 if number else ''}"
        listed = list_photos(folder, notes)
        free = [photo for photo in listed if (folder / photo.file).resolve() not in taken]
        if left_out := len(listed) - len(free):
            notes.append(f"left out {left_out} photos in {folder} that the dataset has already")
        for photo in free:
            name = f"{prefix}/{photo.file.as_posix()}"
            jobs.append(_job(Entry(name, "", name, "unlabelled", True), folder, photo, settings))
    return dataclasses.replace(plan, jobs=jobs, notes=notes)


def _paired_jobs(
    folder: Path, photos: list[Photo], meshes: Sequence[Job], settings: RecordSettings
) -> list[Job]:
    ids: dict[str, set[str]] = {}
    for job in meshes:
        own, in_folder = Path(job.entry.id), Path(*Path(job.origin).parts[-2:])
        paths = [in_folder, *[own] * (own.name == in_folder.name)]  # an id need not be a path
        for name in (comparable_name(job.entry.id), *by_any_name(paths)):
            ids.setdefault(name, set()).add(job.entry.id)
    jobs = []
    for photo in photos:
        found = sorted(_meshes_shown(photo, ids))
        entry = Entry(f"photos/{photo.file.as_posix()}", "", "", "", True, "".join(found[:1]))
        if len(found) == 1:
            jobs.append(_job(entry, folder, photo, settings))
            continue
        cause = f"no mesh is named '{photo.mesh or photo.file.stem}'"
        cause = f"it could show {found[0]} or {found[1]}" if found else cause
        jobs.append(Job(entry, str(folder / photo.file), f"{cause}; name its mesh in photos.csv"))
    if all(isinstance(job.build, str) for job in jobs):
        raise UserError(
            f"no photo in {folder} has a mesh, such as {jobs[0].origin}: {jobs[0].build}, "
            "or give the folder as --unlabelled"
        )
    return jobs


def _meshes_shown(photo: Photo, ids: dict[str, set[str]]) -> set[str]:
    """Those that its row names or, without one, its own name or its folder's."""

    def named(*paths: str) -> set[str]:
        names = (comparable_name(n) for path in paths for n in (path, posixpath.basename(path)))
        return next((ids[name] for name in names if name in ids), set())

    if photo.mesh:
        return ids.get(comparable_name(photo.mesh), set())
    own = photo.file.with_suffix("").as_posix()
    by_file, by_folder = named(own, _COUNTER.sub("", own)), named(photo.file.parent.as_posix())
    return by_file & by_folder or by_file | by_folder


def _job(entry: Entry, folder: Path, photo: Photo, settings: RecordSettings) -> Job:
    file, mask = (path and folder.absolute() / path for path in (photo.file, photo.mask))
    assert file is not None
    build = functools.partial(product_from_photo, file, mask, photo.box, settings.photo_size)
    return Job(entry, str(folder / photo.file), build, [file, mask or file])


def list_photos(folder: Path, notes: list[str]) -> list[Photo]:
    """Every picture that is neither a mask nor a texture, with what `photos.csv` adds."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; give the folder that holds the photos")
    files = find_files(folder, SUFFIXES + _OTHER_SUFFIXES)
    stems = {file: comparable_name(file.with_suffix("").as_posix()) for file in files}
    known = set(stems.values())
    masks = {
        owner: file
        for file, stem in stems.items()
        if (owner := _MASK_ENDING.sub("", stem)) != stem and owner in known
    }
    photos = {file: Photo(file, masks.get(stem)) for file, stem in stems.items()}
    rows = _table_rows(table, photos) if (table := find_table(folder, "photos.csv")) else {}
    textures = _texture_names(folder)
    if used := [f for f in files if f not in rows and comparable_name(f.name) in textures]:
        notes.append(f"left out {len(used)} pictures that are textures, such as {folder / used[0]}")
    photos |= rows
    left_out = {*used, *masks.values(), *(photo.mask for photo in rows.values())}
    if not (kept := [photo for file, photo in photos.items() if file not in left_out]):
        raise UserError(f"{folder} holds no photo; the formats are {', '.join(SUFFIXES)}")
    return kept


def _table_rows(table: Path, photos: dict[Path, Photo]) -> dict[Path, Photo]:
    by_name = by_any_name(photos)
    rows: dict[Path, Photo] = {}
    for line, cells in read_table(table, _COLUMNS):
        where, mask, box = f"{table} line {line}", None, None
        file = only_match(where, "photo", cells["photo"], by_name[comparable_name(cells["photo"])])
        if file in rows:
            raise UserError(f"{where} repeats {file}; remove one")
        if cells["mask"]:
            mask = only_match(where, "mask", cells["mask"], by_name[comparable_name(cells["mask"])])
        if any(sides := [cells[side] for side in _BOX]):
            try:
                box = tuple(float(side.replace(",", ".")) for side in sides)
            except ValueError as error:
                raise UserError(f"{where}: give all of {', '.join(_BOX)} as numbers") from error
        rows[file] = Photo(file, mask or photos[file].mask, box, cells["mesh"])
    return rows


def _texture_names(folder: Path) -> set[str]:
    """Of the pictures that the folder's meshes name, since photos may lie among meshes."""
    names = []
    for file in find_files(folder, (".mtl", ".gltf")):
        text = (folder / file).read_text(encoding="utf-8", errors="replace")
        lines = re.findall(r"(?im)^\s*(?:map_\w+|bump|disp|norm|refl)\s+(.*\S)", text)
        names += [*lines, *(line.split()[-1] for line in lines)]
        names += re.findall(r'"uri"\s*:\s*"(?!data:)([^"]*)"', text)
    return {posixpath.basename(comparable_name(name)) for name in names}
