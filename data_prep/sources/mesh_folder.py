"""A user's folder of mesh files, with or without a manifest."""

import collections
import dataclasses
import functools
import sys
import unicodedata
from pathlib import Path

from data_prep.errors import UserError
from data_prep.files import find_files
from data_prep.meshes import MESH_SUFFIXES, load_mesh
from data_prep.records import RecordSettings, record_from_mesh
from data_prep.schema import Entry, Record, category_name
from data_prep.sources.manifest import Row, read_manifest
from data_prep.splits import split_of_group
from data_prep.writer import Job

_DEFAULT_CATEGORY = "object"


def list_jobs(folder: Path, settings: RecordSettings) -> list[Job]:
    """One job for each mesh under `folder`, or for each row of its `manifest.csv`."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; give the folder that holds the meshes")
    files = find_files(folder, MESH_SUFFIXES)
    if not files:
        raise UserError(f"{folder} holds no mesh; the formats are {', '.join(MESH_SUFFIXES)}")
    manifest = next((f for f in folder.iterdir() if f.name.casefold() == "manifest.csv"), None)
    if manifest is None:
        # One model saved in two formats must not land in two splits.
        listed = {f: Row(0, f.as_posix(), group=f.with_suffix("").as_posix()) for f in files}
    else:
        listed = _match_rows(manifest, files)
        if unlisted := [file for file in files if file not in listed]:
            print(
                f"Left out {len(unlisted)} meshes that {manifest} does not list, "
                f"such as {unlisted[0]}",
                file=sys.stderr,
            )
    return [
        Job(entry, str(folder / file), functools.partial(_build, folder / file, entry, settings))
        for file, entry in sorted(_complete_entries(listed).items())
    ]


def file_jobs(file: Path, settings: RecordSettings) -> list[Job]:
    """`list_jobs` for a mesh on its own, whose id is its file's name."""
    if not file.name.casefold().endswith(MESH_SUFFIXES):
        raise UserError(f"{file} is not a mesh; the formats are {', '.join(MESH_SUFFIXES)}")
    entry = Entry(file.name, _DEFAULT_CATEGORY, _comparable(file.stem), "train")
    return [Job(entry, str(file), functools.partial(_build, file, entry, settings))]


def _build(path: Path, entry: Entry, settings: RecordSettings) -> Record:
    record = record_from_mesh(load_mesh(path), entry.id, settings)
    return Record(record.views, record.cameras) if entry.split == "unlabelled" else record


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").removeprefix("./")


def _match_rows(manifest: Path, files: list[Path]) -> dict[Path, Row]:
    """An id is a file's name or relative path, with or without its suffix."""
    by_name = collections.defaultdict(set)
    for file in files:
        for name in (file.as_posix(), file.with_suffix("").as_posix(), file.name, file.stem):
            by_name[_comparable(name)].add(file)
    listed: dict[Path, Row] = {}
    for row in read_manifest(manifest):
        where = f"{manifest} line {row.line}"
        matches = by_name[_comparable(f"{row.category}/{row.id}")] or by_name[_comparable(row.id)]
        if exact := {file for file in matches if file.as_posix() == row.id}:
            matches = exact
        if not matches:
            raise UserError(f"{where}: no mesh is named '{row.id}'; mend or remove the row")
        if len(matches) > 1:
            first, second, *_ = sorted(matches)
            raise UserError(f"{where}: '{row.id}' is both {first} and {second}; give its path")
        (file,) = matches
        if file in listed:
            raise UserError(f"{where} repeats {file} from line {listed[file].line}; remove one")
        listed[file] = row
    uses = collections.Counter(row.id for row in listed.values())
    return {
        file: row if uses[row.id] == 1 else dataclasses.replace(row, id=file.as_posix())
        for file, row in listed.items()
    }


def _complete_entries(listed: dict[Path, Row]) -> dict[Path, Entry]:
    """Fills blanks: the top folder is the category, and a group shares one split."""
    groups = {file: _comparable(row.group or row.id) for file, row in listed.items()}
    given: dict[str, Row] = {}
    for file, row in listed.items():
        if not row.split:
            continue
        other = given.setdefault(groups[file], row)
        if other.split != row.split and {other.split, row.split} != {"train", "unlabelled"}:
            raise UserError(
                f"manifest.csv puts group '{row.group}' in {other.split} (line {other.line}) and "
                f"in {row.split} (line {row.line}), which would leak; give it one split"
            )
    entries = {}
    for file, row in listed.items():
        group = groups[file]
        category = row.category or (file.parts[0] if len(file.parts) > 1 else _DEFAULT_CATEGORY)
        split = row.split or (given[group].split if group in given else split_of_group(group))
        entries[file] = Entry(row.id, category_name(category), group, split)
    return entries
