"""What a run keeps on disk. The folder needs nothing outside itself to predict."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors.numpy
from flax import traverse_util

from data_prep.errors import UserError
from data_prep.files import STAGING_PREFIX, read_versioned_json, staged, write_json
from recon_jax.methods import checked_settings
from recon_jax.methods.base import Variables

FORMAT_VERSION = 1
_DESCRIPTION = "run.json"
_LOCK = ".lock"
_ABSENT = "not set"


@dataclasses.dataclass(frozen=True)
class Description:
    """`run.json`.

    Attributes:
        config: Every setting, as JSON values.
        categories: The names that the model's category numbers stand for.
        data_folder: Where the dataset was, or None for the procedural one.
        data_fingerprint: Identifies the dataset wherever it is.
    """

    config: dict[str, Any]
    categories: list[str]
    data_folder: str | None
    data_fingerprint: str


class RunFolder:
    """Names a run's files. Each is written whole or not at all.

    Attributes:
        encoder: The encoder's starting variables, which a frozen one keeps.
        weights: The best variables so far, with their stage, step and score as metadata.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.encoder = path / "encoder.safetensors"
        self.weights = path / "weights.safetensors"

    def stage_result(self, stage: str) -> Path:
        """Exists once the stage is finished."""
        return self.path / "stages" / f"{stage}.safetensors"

    def checkpoints(self, stage: str) -> Path:
        return self.path.resolve() / "checkpoints" / stage

    def logs(self, stage: str) -> Path:
        return self.path / "logs" / stage

    def evaluation(self, split: str) -> Path:
        return self.path / "eval" / f"{split}.json"

    def description(self) -> Description:
        if not (self.path / _DESCRIPTION).is_file():
            problem = f"has no {_DESCRIPTION}" if self.path.exists() else "does not exist"
            raise UserError(f"{self.path} {problem}; give the --workdir of a training run")
        content = read_versioned_json(self.path / _DESCRIPTION, FORMAT_VERSION)
        return Description(*(content[field.name] for field in dataclasses.fields(Description)))

    def check_fits(self, config: dict[str, Any], data_fingerprint: str | None = None) -> None:
        """Passes if the folder is new, is empty or holds this same run."""
        remedy = "choose another --workdir, or remove this one"
        if not (self.path / _DESCRIPTION).is_file():
            if self.path.exists() and (self.path.is_file() or any(self._foreign_files())):
                raise UserError(
                    f"{self.path} is not empty and is not a run; choose another --workdir"
                )
            return
        found = self.description()
        stored = found.config
        if stored["method"] == config["method"]:  # settings newer than the run take their defaults
            stored = checked_settings(stored).model_dump(mode="json")
        there, here = (traverse_util.flatten_dict(c, sep=".") for c in (stored, config))
        for name in there | here:
            if (old := there.get(name, _ABSENT)) != (new := here.get(name, _ABSENT)):
                raise UserError(
                    f"{self.path} holds a different run: config.{name} is {old} there and "
                    f"{new} here; {remedy}"
                )
        if data_fingerprint not in (None, found.data_fingerprint):
            data = found.data_folder or "procedural furniture"
            raise UserError(
                f"{self.path} holds a run on different data ({data} as it was); {remedy}"
            )

    @contextlib.contextmanager
    def claimed(self, description: Description) -> Iterator[None]:
        """Starts or reopens the run, and keeps other trainers out of it."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout as error:
            raise UserError(
                f"another process is training in {self.path}; wait, or choose another --workdir"
            ) from error
        with lock:
            self.check_fits(description.config, description.data_fingerprint)
            content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(description)}
            write_json(self.path / _DESCRIPTION, content)
            yield

    def _foreign_files(self) -> Iterator[Path]:
        return (f for f in self.path.iterdir() if not f.name.startswith((_LOCK, STAGING_PREFIX)))


def save_variables(path: Path, variables: Variables, **metadata: str) -> None:
    flat = traverse_util.flatten_dict(variables, sep="/")
    arrays = {name: np.asarray(value, order="C") for name, value in flat.items()}
    with staged(path) as draft:
        # `save_file` would make it unreadable to the owner's colleagues, whatever the umask.
        draft.write_bytes(safetensors.numpy.save(arrays, metadata or None))


def load_variables(path: Path) -> Variables:
    with _opened(path) as file:
        return traverse_util.unflatten_dict({n: file.get_tensor(n) for n in file.keys()}, sep="/")  # noqa: SIM118


def load_metadata(path: Path) -> dict[str, str]:
    with _opened(path) as file:
        return file.metadata()


def _opened(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, "numpy")
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is missing or damaged ({error}); copy the run again") from error
