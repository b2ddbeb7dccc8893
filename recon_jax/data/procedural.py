"""Opens a run's dataset: the user's, or procedural furniture that is made on first use."""

from pathlib import Path

import filelock

from data_prep.errors import UserError
from data_prep.files import cache_folder
from recon_jax.data.dataset import Dataset
from recon_jax.data.settings import DataSettings

_SIZE, _POINTS = 96, 4096


def open_dataset(folder: Path | None, settings: DataSettings) -> Dataset:
    if folder is not None:
        return Dataset(folder)
    objects, views = settings.procedural_objects, settings.procedural_views
    if objects is None:
        raise UserError("this preset needs --data; make it with `recon-jax prepare meshes`")
    from data_prep.settings import RecordSettings
    from data_prep.sources import procedural
    from data_prep.writer import write_dataset

    name = f"procedural-{procedural.VERSION}-{objects}x{views}x{_SIZE}x{_POINTS}"
    folder = cache_folder() / "datasets" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        if not folder.exists():
            print(f"Making {objects:,} pieces of furniture in {folder}", flush=True)
            plan = procedural.plan(objects, RecordSettings(views, _SIZE, _POINTS))
            write_dataset(plan, folder)
    return Dataset(folder)
