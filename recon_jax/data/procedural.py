"""Opens a run's dataset: the user's, or procedural furniture that is made on first use."""

from pathlib import Path

import filelock

from data_prep.errors import UserError
from data_prep.files import cache_folder
from recon_jax.data.dataset import Dataset

_VIEWS, _SIZE, _POINTS = 6, 96, 4096


def open_dataset(folder: Path | None, procedural_objects: int | None) -> Dataset:
    if folder is not None:
        return Dataset(folder)
    if procedural_objects is None:
        raise UserError("this preset needs --data; make it with `recon-jax prepare meshes`")
    from data_prep.records import RecordSettings
    from data_prep.sources import procedural
    from data_prep.writer import write_dataset

    name = f"procedural-{procedural.VERSION}-{procedural_objects}x{_VIEWS}x{_SIZE}x{_POINTS}"
    folder = cache_folder() / "datasets" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        if not folder.exists():
            print(f"Making {procedural_objects:,} pieces of furniture in {folder}", flush=True)
            settings = RecordSettings(_VIEWS, _SIZE, _POINTS)
            write_dataset(procedural.list_jobs(procedural_objects, settings), folder)
    return Dataset(folder)
