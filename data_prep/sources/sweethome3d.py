"""Sweet Home 3D's furniture libraries: `.sh3f` archives of OBJ models, with a catalogue."""

import collections
import dataclasses
import functools
import posixpath
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.assets import Assets
from data_prep.errors import UserError, parsing
from data_prep.files import find_files
from data_prep.jobs import Job, Plan, Product
from data_prep.mesh_files import check_file_size
from data_prep.mesh_files.wavefront import read_obj
from data_prep.meshes import bounds, normalise
from data_prep.records import product_from_mesh
from data_prep.schema import Entry, category_name
from data_prep.settings import RecordSettings
from data_prep.sources.categories import chosen_categories

CREDITS_FILE = "CREDITS.json"
_CATALOGUE = "PluginFurnitureCatalog.properties"
_PROPERTY = re.compile(r"^[ \t]*(\w+)(?:#(\d+))?[ \t]*=[ \t]*(.*?)\s*$", re.MULTILINE)
_NOTICE = re.compile(r"licen[sc]e", re.IGNORECASE)
_UNTURNED = "1 0 0 0 1 0 0 0 1"


def plan(path: Path, settings: RecordSettings, categories: Sequence[str] = ()) -> Plan:
    """`path` is one library, or a folder with libraries at any depth."""
    libraries = [path] if path.is_file() else [path / file for file in find_files(path, (".sh3f",))]
    if not libraries:
        raise UserError(
            f"{path} holds no .sh3f library; unpack Debian's sweethome3d-furniture there"
        )
    jobs, credits = [], []
    for library in libraries:
        with parsing(library, "furniture library"), zipfile.ZipFile(library) as archive:
            about, *models = _catalogue(archive)
            own = [_job(library, model, settings) for model in models]
            credits.append(
                _credits(archive, about, dict(zip((j.entry.id for j in own), models, strict=True)))
            )
        jobs += own
    wanted = chosen_categories(categories, (job.entry.category for job in jobs))
    note = f"{CREDITS_FILE} has each model's creator and licence; keep it with any copy"
    return Plan(
        [j for j in jobs if j.entry.category in wanted], [note], files={CREDITS_FILE: credits}
    )


def _catalogue(archive: zipfile.ZipFile) -> list[dict[str, str]]:
    """The library's own properties, then each model's."""
    text = archive.read(_CATALOGUE).decode("unicode_escape")  # as Java's properties are written
    items: dict[int, dict[str, str]] = collections.defaultdict(dict, {0: {}})
    for name, number, value in _PROPERTY.findall(text):
        items[int(number or 0)][name] = value
    return [items[number] for number in sorted(items) if not number or "model" in items[number]]


def _job(library: Path, model: dict[str, str], settings: RecordSettings) -> Job:
    own = model.get("id", "").rpartition("#")[2] or posixpath.splitext(model["model"])[0].strip("/")
    name = f"{library.stem}/{own}"
    entry = Entry(name, category_name(model["category"]), name, "")
    build = functools.partial(_build, library.absolute(), model, name, settings)
    return Job(entry, f"{own} in {library}", build, [library], regroup=True)


def _build(
    library: Path, model: dict[str, str], object_id: str, settings: RecordSettings
) -> Product:
    """Turns and stretches the model to the catalogue's sizes, as Sweet Home 3D does."""
    file = model["model"].lstrip("/")
    if not file.casefold().endswith(".obj"):
        raise UserError(f"{file} is not an OBJ model")
    with parsing("it", "model"), zipfile.ZipFile(library) as archive:
        check_file_size(archive.getinfo(file).file_size)
        mesh = read_obj(archive.read(file), Assets(zipfile.Path(archive), file))
        turn = np.array(model.get("modelRotation", _UNTURNED).split(), float).reshape(3, 3)
        wanted = np.array([model["width"], model["height"], model["depth"]], float)
    turned = mesh.triangles @ turn.T
    low, high = bounds(turned)
    stretch = wanted / np.where(high > low, high - low, 1)
    mesh = normalise(dataclasses.replace(mesh, triangles=turned * stretch))
    return product_from_mesh(mesh, object_id, settings)


def _credits(
    archive: zipfile.ZipFile, about: dict[str, str], models: dict[str, dict[str, str]]
) -> dict[str, Any]:
    """A model's own notice may be stricter than its library's licence."""
    notices = collections.defaultdict(list)
    for name in archive.namelist():
        if _NOTICE.search(posixpath.basename(name)):
            notices[posixpath.dirname(name)].append(archive.read(name).decode(errors="replace"))
    return {
        "library": about.get("name"),
        "provider": about.get("provider"),
        "licence": about.get("license"),
        "notices": notices[""],
        "changes": "Turned, stretched to the catalogue's sizes, rendered, sampled and voxelised",
        "models": [
            {
                "id": name,
                "name": model.get("name"),
                "creator": model.get("creator"),
                "notices": notices[posixpath.dirname(model["model"]).lstrip("/")],
            }
            for name, model in models.items()
        ],
    }
