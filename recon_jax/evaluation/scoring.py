"""Scores a run on a split, or the shapes that another program predicted for it."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from tqdm import tqdm

from data_prep.errors import UserError
from data_prep.files import stable_integer
from data_prep.framing import frame, load_picture
from recon_jax import hosts
from recon_jax.data.chunks import mapped_ahead, padded_chunks
from recon_jax.data.clutter import BackgroundFolder, Backgrounds
from recon_jax.data.dataset import Dataset, Row
from recon_jax.data.procedural import open_dataset
from recon_jax.evaluation.foreign import ShapeFolder
from recon_jax.evaluation.results import Attempt, Trial
from recon_jax.inference.model import PICTURES_AT_ONCE, Model
from recon_jax.metrics import Cells
from recon_jax.training.hub import hub_url
from recon_jax.training.run_folder import ExportFolder, RunFolder, load_metadata, open_folder

Only = Literal["photos", "renderings"] | None

_NO_PICTURE = np.zeros((1, 1, 4), np.uint8)


def evaluate(
    run: Path,
    data: Path | None = None,
    split: str = "test",
    views: Sequence[int] = (1,),
    true_category: bool = False,
    *,
    cluttered: bool = False,
    backgrounds: Path | None = None,
    point_cells: Cells = "marked",
    only: Only = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Writes `RUN/eval/SPLIT.json`, `.png` and `.html`, and returns the first's content.

    Args:
        run: A run's folder or an export.
        data: A prepared dataset; by default the one that the run trained on.
        split: Its objects that have a shape are scored.
        views: For each count, the model gets that many of an object's first views.
        true_category: Tell the model each object's category, as SSMP's paper does.
        cluttered: Put the pictures on the split's own backgrounds, and write `SPLIT_cluttered.*`.
        backgrounds: A folder to take them from, in place of the run's. It implies `cluttered`.
        point_cells: How points become cells, for their IoU.
        only: The kind of picture to score, in a split that has both.
        trust_code: Import any code of the user's that the run names.
    """
    if url := hub_url(run):
        raise UserError(f"{url} cannot hold scores; fetch it with `hf download --local-dir`")
    with _opened_everywhere(run) as folder:
        model = hosts.together(lambda: Model(folder, trust_code=trust_code, use="scoring"))
        origin = load_metadata(folder.weights)["origin"]
    method, settings = model.method, model.settings
    dataset = hosts.together(lambda: Dataset(data) if data else _training_dataset(model))
    if true_category and not method.takes_category:
        raise UserError(
            f"this {settings.method} model takes no category; leave out --true-category"
        )
    trial = Trial(dataset, split, method.truth, views, settings.data.category, only, point_cells)
    _check_views(trial, method.most_views)
    behind = None
    if cluttered or backgrounds:
        behind = hosts.together(lambda: _backgrounds(model, split, backgrounds))
    protocol = {"true_category": true_category, "backgrounds": behind and behind.source}
    if behind and behind.source != "generated":
        protocol["backgrounds_fingerprint"] = behind.fingerprint
    if settings.warm_start:
        protocol["warm_start"] = settings.warm_start

    def framed(row: Row, count: int) -> np.ndarray:
        pixels = model.frame_views(dataset.record(row).views[:count])
        rng = np.random.default_rng(stable_integer(row.id))  # the same for every model
        return np.stack([behind.behind(view, rng) for view in pixels]) if behind else pixels

    return trial.score(
        _attempts(model, trial, true_category, framed),
        lambda row: framed(row, 1)[0],
        folder.evaluation(split, behind is not None),
        {"method": settings.method, "weights": origin},
        protocol | method.protocol(),
    )


def evaluate_shapes(
    shapes: ShapeFolder,
    data: Path,
    split: str = "test",
    views: int = 1,
    *,
    point_cells: Cells = "marked",
    only: Only = None,
) -> dict[str, Any]:
    """`evaluate` for another program's shapes, which it made from that many views of each object.

    Grids are scored as WGA-SWIN's are, and clouds and meshes as SSMP's. It writes `FOLDER/eval`.
    """
    dataset = Dataset(data)
    files = shapes.files([row.id for row in dataset.rows(split)])
    sample = shapes.read(next(iter(files.values()))) if files else None
    is_grid = sample is not None and sample.voxels is not None
    trial = Trial(dataset, split, "voxels" if is_grid else "points", [views], "", only, point_cells)
    if missing := [row.id for row in trial.rows() if row.id not in files]:
        raise UserError(  # leaving out its failures would flatter a program
            f"{shapes.folder} has no shape for {len(missing):,} of the {split} split's objects, "
            f"such as '{missing[0]}'; name a file after each id"
        )
    shapes.check_frame(list(files.values()))

    def attempts() -> Iterator[Attempt]:
        for row in tqdm(trial.own_rows(), "evaluate", leave=False, unit="shape", disable=None):
            if ((shape := shapes.read(files[row.id])).voxels is not None) != is_grid:
                raise UserError(f"{shapes.folder} holds both grids and other shapes; keep one kind")
            yield Attempt(row, [shape], {})

    def picture(row: Row) -> np.ndarray:
        pictures = dataset.record(row).views
        return frame(load_picture(pictures[0]), 160, "object") if pictures else _NO_PICTURE

    assert sample is not None
    own = {"threshold": shapes.threshold} if is_grid else {"predicted_points": len(sample.points)}
    return trial.score(
        attempts(),
        picture,
        RunFolder(shapes.folder).evaluation(split),
        {"method": shapes.folder.resolve().name, "weights": None},
        {"frame": shapes.frame, **dataclasses.asdict(shapes.axes), **own},
    )


@contextlib.contextmanager
def _opened_everywhere(run: Path) -> Iterator[RunFolder]:
    """The lead's folder or, in any other process, a passing copy of the model in it."""
    folder = hosts.from_lead(lambda: open_folder(run))
    if jax.process_count() == 1:
        yield folder
        return
    hosts.from_lead(folder.description)  # its complaints should name the real folder
    files = hosts.from_lead(
        lambda: {file.name: file.read_bytes() for file in folder.for_prediction if file.exists()}
    )
    with tempfile.TemporaryDirectory() as copy:
        for name in () if hosts.is_lead() else files:
            Path(copy, name).write_bytes(files[name])
        yield folder if hosts.is_lead() else type(folder)(Path(copy))


def _training_dataset(model: Model) -> Dataset:
    if isinstance(model.folder, ExportFolder):
        raise UserError(f"{model.folder.path} is an export, which has no dataset; add --data")
    description = model.description
    if description.data_folder is None:
        return open_dataset(None, model.settings.data)
    dataset = Dataset(Path(description.data_folder))
    if dataset.fingerprint != description.data_fingerprint:
        raise UserError(
            f"{dataset.location} has changed since the run trained on it; "
            "name it with --data to score on it anyway"
        )
    return dataset


def _backgrounds(model: Model, split: str, folder: Path | None) -> Backgrounds:
    """Never any that the run used for another split, whichever folder they are in."""
    description = model.description
    if folder is None and description.backgrounds_folder is None:
        return Backgrounds.generated(split)
    photos = BackgroundFolder(folder or Path(str(description.backgrounds_folder)))
    return photos.backgrounds(split, description.backgrounds)


def _check_views(trial: Trial, most: int) -> None:
    rows, views = trial.rows(), trial.views
    most = min(most, *(row.views for row in rows))
    if not views or not 1 <= min(views) <= max(views) <= most:
        raise UserError(
            f"--views is {','.join(map(str, views))}; this model and data allow from 1 to {most}"
            + "; add --only renderings" * (len({row.photo for row in rows}) > 1)
        )


def _attempts(
    model: Model,
    trial: Trial,
    true_category: bool,
    framed: Callable[[Row, int], np.ndarray],
) -> Iterator[Attempt]:
    method, most = model.method, max(trial.views)
    size = max(1, PICTURES_AT_ONCE // most) * jax.local_device_count()
    chunks = list(padded_chunks(trial.own_rows(), size))
    batches = mapped_ahead(lambda chunk: np.stack([framed(row, most) for row in chunk[0]]), chunks)
    shown = tqdm(chunks, "evaluate", leave=False, unit="batch", disable=None)
    for (chunk, count), pixels in zip(shown, batches, strict=True):
        told = [row.category if true_category else None for row in chunk]
        by_count = list(model.reconstruct_batch(pixels, told, trial.views))
        for index, row in enumerate(chunk[:count]):
            shapes = [each[index] for each in by_count]
            # A baseline is told the true category, which can only help it.
            category = row.category if row.category in model.categories else shapes[0].category
            baselines = method.baselines(model.variables, method.category_number(category))
            yield Attempt(row, shapes, baselines)
