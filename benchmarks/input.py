"""How long training waits for its input, and the input's rate beside a PyTorch `DataLoader`."""

import argparse
import contextlib
import io
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.timing import platform_name, print_header, print_row
from data_prep.settings import RecordSettings
from data_prep.sources import procedural
from data_prep.writer import write_dataset
from recon_jax.config import load_config
from recon_jax.data.batches import Feed, prefetched
from recon_jax.data.chunks import thread_count
from recon_jax.data.clutter import Backgrounds
from recon_jax.data.dataset import Dataset
from recon_jax.data.pictures import DecodedPictures
from recon_jax.data.pools import choose_pools
from recon_jax.training import loop
from recon_jax.training.run import train

_STEPS, _SKIPPED, _BATCH = 80, 10, 32
_STAGES = {
    "ssmp": ("warmup", "autoencoder", "teacher"),
    "wga_swin": ("train",),
    "realpoint3d": ("train",),
}


def time_waiting(config: str, data: Path) -> None:
    """The time in `next`, which is an upper bound: the device may still be busy meanwhile."""
    marks: list[tuple[float, float]] = []

    def timed(*arguments: Any) -> Iterator[Any]:
        marks.clear()  # the last stage counts
        with contextlib.closing(prefetched(*arguments)) as batches:
            while True:
                asked = time.perf_counter()
                batch = next(batches)
                marks.append((asked, time.perf_counter()))
                yield batch

    stage, *others = _STAGES[load_config(config).method]
    changes = {f"{name}.steps": int(name == "autoencoder") for name in others}
    changes |= {f"{stage}.steps": _STEPS, f"{stage}.checkpoints": 1, "data.validation_pictures": 8}
    with (
        tempfile.TemporaryDirectory() as run,
        mock.patch.object(loop, "prefetched", timed),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        train(load_config(config, changes), data, Path(run))
    asked, given = np.array(marks[_SKIPPED:]).T
    step, wait = np.diff(asked).mean(), (given - asked)[:-1].mean()
    print_row([f"`{Path(config).name}`", f"{1000 * step:.0f} ms", f"{wait / step:.1%}"])


class PillowPictures:
    """The usual dataset of these papers: a PNG file decoded and resized, and a file of points."""

    def __init__(self, files: list[Path], size: int) -> None:
        self._files, self._size = files, size

    def __len__(self) -> int:
        return _STEPS * _BATCH

    def __getitem__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        file = self._files[number % len(self._files)]
        picture = Image.open(file).resize((self._size, self._size), Image.Resampling.BILINEAR)
        return np.array(picture), np.load(file.with_suffix(".npy"))


def time_rates(data: Path) -> None:
    import torch.utils.data

    def rate(batches: Iterator[Any]) -> float:
        times = [time.perf_counter() for _ in batches][_SKIPPED:]
        return _BATCH * (len(times) - 1) / (times[-1] - times[0])

    dataset, settings = Dataset(data), load_config("configs/ssmp.py:shapenet")
    pools = choose_pools(dataset, 1, 0)
    pictures = DecodedPictures(
        dataset, settings.pictures, settings.data, Backgrounds.generated("train")
    )
    feed = Feed(dataset, pools, pictures, settings.data)
    cores = thread_count()
    ours = [rate(prefetched(feed.labelled(0, _BATCH), 0, _STEPS, n)) for n in (0, cores)]
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{number}.png") for number in range(min(500, len(pools.labelled)))]
        for file, row in zip(files, pools.labelled, strict=False):
            file.write_bytes(dataset.record(row).views[0])
            np.save(file.with_suffix(".npy"), dataset.truth("points", row, 2048))
        source: Any = PillowPictures(files, settings.pictures.size)
        theirs = rate(iter(torch.utils.data.DataLoader(source, _BATCH, num_workers=cores)))
    print_row(["224², with 2,048 points", *(f"{each:,.0f}" for each in (*ours, theirs))])


def main(scratch: Path) -> None:
    # A CPU's step at the papers' sizes takes seconds, so the defaults' are the harder test there.
    preset = "default" if platform_name() == "cpu" else "shapenet"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a prepared dataset (procedural furniture)")
    parser.add_argument("--configs", nargs="*", default=[f"{n}.py:{preset}" for n in _STAGES])
    arguments = parser.parse_args()
    if not (data := arguments.data):
        with contextlib.redirect_stdout(sys.stderr):
            write_dataset(procedural.plan(64, RecordSettings(views=8)), data := scratch / "data")
    columns = ["Examples a second", "Ours, on threads", "Ours, in workers", "`DataLoader`"]
    print_header(columns, ["grain", "torch", "pillow"])
    time_rates(data)
    print_header(["Config", "Step", "Waiting"], ["jax"])
    for config in arguments.configs:
        time_waiting(config, data)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
