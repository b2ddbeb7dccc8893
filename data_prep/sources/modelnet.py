"""ModelNet10 and ModelNet40: Z-up meshes in `<class>/{train,test}` folders."""

from collections.abc import Sequence
from pathlib import Path

from data_prep.axes import Z_UP
from data_prep.errors import UserError
from data_prep.files import find_files
from data_prep.jobs import Plan
from data_prep.schema import Entry, category_name
from data_prep.settings import RecordSettings
from data_prep.sources.categories import chosen_categories
from data_prep.sources.mesh_folder import mesh_job


def plan(root: Path, settings: RecordSettings, categories: Sequence[str] = ()) -> Plan:
    """`root` is a release, or the folder above one. Validation is a tenth of its train split."""
    releases = [root / name for name in ("ModelNet40", "ModelNet10") if (root / name).is_dir()]
    folder = releases[0] if releases else root
    notes = [f"reading {folder}; for the other release, give {other}" for other in releases[1:]]
    files = [
        file
        for file in find_files(folder, (".off",))
        if len(file.parts) == 3 and file.parts[1] in ("train", "test")
    ]
    if not files:
        raise UserError(
            f"{folder} has no CLASS/train/*.off; give the ModelNet10 or ModelNet40 folder"
        )
    wanted = chosen_categories(categories, (category_name(file.parts[0]) for file in files))
    jobs = []
    for file in files:
        if (category := category_name(file.parts[0])) in wanted:
            entry = Entry(file.stem, category, file.stem, file.parts[1])
            jobs.append(mesh_job(entry, folder / file, settings, Z_UP, regroup=True))
    return Plan(jobs, notes, is_benchmark=True, carves_validation=True)
