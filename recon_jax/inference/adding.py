"""Adds a user's meshes to a trained run's index."""

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock
from tqdm import tqdm

from data_prep.axes import Axes
from data_prep.errors import UserError
from data_prep.jobs import Job
from data_prep.parallel import attempts
from data_prep.pieces import product_of
from data_prep.schema import Record, category_name
from data_prep.settings import RecordSettings
from data_prep.sources import mesh_folder
from recon_jax.data.retrieval import Describer
from recon_jax.data.shape_index import Name
from recon_jax.training.indexing import index_shapes
from recon_jax.training.run_folder import RunFolder, load_added, load_index, save_variables

_WORTH_WORKERS = 16  # meshes


def add_meshes(
    folder: RunFolder,
    describer: Describer,
    paths: Sequence[Path],
    category: str | None,
    overwrite: bool,
    axes: Axes,
) -> list[str]:
    """Renders the meshes as `prepare` does, stores them in the run, and returns their ids."""
    trained = load_index(folder.index, describer.fingerprint)
    settings = RecordSettings(describer.settings.views, trained.view_side, points=2048)
    jobs = [job for path in paths for job in _jobs(path, settings, category, axes)]
    with filelock.FileLock(folder.added.with_name(".added.lock")):
        earlier = load_added(folder.added, trained) if folder.added.exists() else trained.only([])
        jobs = _without_clashes(jobs, trained.names, [] if overwrite else earlier.names)
        new = index_shapes(describer, _shapes(jobs), trained.points.shape[1])
        if new is None:
            raise UserError("no shape was added; mend the causes above")
        ids = [name.id for name in new.names]
        replaced = set(ids)
        kept = [number for number, name in enumerate(earlier.names) if name.id not in replaced]
        save_variables(folder.added, earlier.only(kept).joined(new).to_arrays())
    return ids


def _jobs(path: Path, settings: RecordSettings, category: str | None, axes: Axes) -> list[Job]:
    if not path.exists():
        raise UserError(f"{path} does not exist; give mesh files, or folders of them")
    plan = (mesh_folder.plan if path.is_dir() else mesh_folder.file_plan)(path, settings, axes)
    for note in plan.notes:
        print(f"Note: {note}", file=sys.stderr)
    jobs = list(plan.jobs)
    if not category:
        return jobs
    name = category_name(category)
    return [dataclasses.replace(j, entry=dataclasses.replace(j.entry, category=name)) for j in jobs]


def _without_clashes(jobs: list[Job], trained: list[Name], earlier: list[Name]) -> list[Job]:
    taken = {name.id: "a training shape has its id; rename it" for name in trained}
    taken |= {name.id: "that id was added before; rename it, or overwrite" for name in earlier}
    kept = []
    for job in jobs:
        if cause := taken.get(job.entry.id):
            print(f"Skipped {job.origin}: {cause}", file=sys.stderr)
        else:
            taken[job.entry.id] = f"{job.origin} has the same id; rename it"
            kept.append(job)
    return kept


def _shapes(jobs: list[Job]) -> Iterator[tuple[Name, Record]]:
    products = attempts(product_of, jobs, 1 if len(jobs) < _WORTH_WORKERS else None, "add")
    for job, product in zip(jobs, products, strict=True):
        if isinstance(product, UserError):
            tqdm.write(f"Skipped {job.origin}: {product}", sys.stderr)
        elif job.entry.split == "unlabelled":
            tqdm.write(f"Skipped {job.origin}: its manifest marks it as unlabelled", sys.stderr)
        else:
            yield Name(job.entry.id, job.entry.category, job.entry.group), product.record
