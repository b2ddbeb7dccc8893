"""The one writer: runs a source's jobs on every core and stores sharded TFDS ArrayRecords."""

import dataclasses
import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import joblib
from tqdm import tqdm

from data_prep import schema
from data_prep.errors import UserError
from data_prep.files import staged, write_json

_RECORDS_PER_SHARD = 256


@dataclasses.dataclass(frozen=True)
class Job:
    """One object to convert.

    Attributes:
        entry: Its identity and split.
        origin: What to call it in a message, usually its file.
        build: Makes the record in a worker process, or raises `UserError` with the cause.
    """

    entry: schema.Entry
    origin: str
    build: Callable[[], schema.Record]


@dataclasses.dataclass(frozen=True)
class Summary:
    """Objects written to each split, and the cause for each one skipped."""

    counts: dict[str, int]
    skipped: dict[str, str]

    def __str__(self) -> str:
        splits = ", ".join(f"{count} {split}" for split, count in self.counts.items())
        return f"{sum(self.counts.values())} objects ({splits}); {len(self.skipped)} skipped"


def write_dataset(jobs: Sequence[Job], out: Path, *, workers: int | None = None) -> Summary:
    """Writes the dataset to `out`, which appears only once it is whole.

    Args:
        jobs: The objects, in the order in which to store them.
        out: A folder that is empty or does not exist yet.
        workers: Processes to use; by default one a core.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} already exists and is not empty; choose another --out or remove it")
    if workers is not None and workers < 1:
        raise UserError(f"workers is {workers}; choose 1 or more")
    results = run_jobs(jobs, "prepare", workers)
    index: dict[str, list[dict[str, Any]]] = {}
    skipped = {}
    fingerprint = hashlib.sha256()

    with staged(out.resolve()) as folder:
        shards = _shard_writer(folder)
        for job, record in results:
            if isinstance(record, UserError):
                skipped[job.origin] = str(record)
                continue
            split = job.entry.split
            if split not in index:
                shards.initialize_splits([split])
            shards.add_examples({split: [schema.to_example(job.entry, record)]})
            index.setdefault(split, []).append(_index_row(job.entry, record))
            fingerprint.update(_content(job.entry, record))
        if not index:
            raise UserError(f"none of the {len(jobs)} objects is usable; mend the causes above")
        shards.close_all()
        write_json(
            folder / schema.INDEX_FILE,
            {
                "format_version": schema.FORMAT_VERSION,
                "fingerprint": fingerprint.hexdigest()[:16],
                "splits": index,
                "skipped": skipped,
            },
        )
    return Summary({s: len(index[s]) for s in schema.SPLITS if s in index}, skipped)


def run_jobs(
    jobs: Sequence[Job], title: str, workers: int | None
) -> Iterator[tuple[Job, schema.Record | UserError]]:
    """Each job with its record or, once that is printed, the cause for skipping it."""
    pool = joblib.Parallel(workers or -1, return_as="generator", batch_size=1)
    results = pool(joblib.delayed(_attempt)(job.build) for job in jobs)
    progress = tqdm(results, title, len(jobs), unit="object", disable=None)
    for job, record in zip(jobs, progress, strict=True):
        if isinstance(record, UserError):
            tqdm.write(f"Skipped {job.origin}: {record}", sys.stderr)
        yield job, record


def _attempt(build: Callable[[], schema.Record]) -> schema.Record | UserError:
    try:
        return build()
    except (UserError, OSError) as error:
        return UserError(str(error))


def _shard_writer(folder: Path) -> Any:
    import tensorflow_datasets as tfds

    folder.mkdir()
    identity = tfds.core.DatasetIdentity(
        name="recon_jax",
        version=tfds.core.Version(f"{schema.FORMAT_VERSION}.0.0"),
        data_dir=str(folder),
        module_name=__name__,
    )
    info = tfds.core.DatasetInfo(builder=identity, features=schema.tfds_features())
    return tfds.core.SequentialWriter(info, _RECORDS_PER_SHARD, file_format="array_record")


def _index_row(entry: schema.Entry, record: schema.Record) -> dict[str, Any]:
    return {
        "id": entry.id,
        "category": entry.category,
        "group": entry.group,
        "views": len(record.views),
        "points": 0 if record.points is None else len(record.points),
        "voxels": record.voxels is not None,
    }


def _content(entry: schema.Entry, record: schema.Record) -> bytes:
    arrays = [part.tobytes() for part in (record.points, record.voxels) if part is not None]
    return b"".join([repr(dataclasses.astuple(entry)).encode(), *record.views, *arrays])
