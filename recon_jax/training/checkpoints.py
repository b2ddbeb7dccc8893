"""A stage's two newest checkpoints, of which a damaged one gives way to the one before."""

import contextlib
import json
import logging
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

from data_prep.errors import UserError
from recon_jax.training.step import State

_LEAD_ALONE = ocp.options.MultiprocessingOptions(active_processes={0})


class Checkpoints:
    """Each has a checksum, since Orbax restores some damaged arrays without complaint."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._manager: ocp.CheckpointManager | None = None

    def restore(self, like: State) -> State | None:
        """The newest whole state, in NumPy arrays like those given, if there is a checkpoint."""
        steps = sorted(int(f.name) for f in self._folder.glob("*") if f.name.isdecimal())[::-1]
        for rank, step in enumerate(steps):
            if (state := self._read(step, like)) is None:
                continue
            for damaged in (self._folder / str(newer) for newer in steps[:rank]):
                print(f"{damaged} is damaged; falling back to step {step:,}", flush=True)
                shutil.rmtree(damaged)  # training writes the same state again
            return state
        if steps:
            raise UserError(
                f"every checkpoint in {self._folder} is damaged; "
                "restore the folder, or remove it to repeat that stage"
            )
        return None

    def save(self, step: int, state: State) -> None:
        try:
            with _without_orbax_logs():
                self._manager = self._manager or self._new_manager()
                self._manager.save(
                    step,
                    args=ocp.args.StandardSave(state._asdict()),
                    custom_metadata={"checksum": _checksum(state)},
                )
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as the latter
            raise UserError(
                f"step {step:,} cannot be saved in {self._folder} ({str(error).split(' [')[0]}); "
                "make room there, and the same command resumes the run"
            ) from error

    def close(self) -> None:
        if self._manager:
            self._manager.close()

    def _new_manager(self) -> ocp.CheckpointManager:
        self._folder.mkdir(parents=True, exist_ok=True)
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2,
            create=False,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
            multiprocessing_options=_LEAD_ALONE,
        )
        return ocp.CheckpointManager(self._folder, options=options)

    def _read(self, step: int, like: State) -> State | None:
        folder = self._folder / str(step)
        try:
            with (
                _without_orbax_logs(),
                ocp.StandardCheckpointer(multiprocessing_options=_LEAD_ALONE) as reader,
            ):
                state = State(**reader.restore(folder / "default", like._asdict()))
            about = json.loads((folder / "_CHECKPOINT_METADATA").read_bytes())
            stored = (about.get("custom_metadata") or {}).get("checksum")
        except Exception:  # Orbax and TensorStore raise many kinds for a damaged file
            return None
        return state if stored in (None, _checksum(state)) else None


def _checksum(state: State) -> int:
    checksum = 0
    for leaf in jax.tree.leaves(state):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return checksum


@contextlib.contextmanager
def _without_orbax_logs() -> Iterator[None]:
    """Orbax logs a traceback for a failure that we report in one line."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
