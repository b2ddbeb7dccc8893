"""How the work before and after training grows, up to a dataset of ShapeNet's size.

One shard of small records is linked many times, and the models are tiny.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.timing import print_header, print_row
from data_prep.files import INDEX_FILE, write_json
from data_prep.schema import LEAST_SHARD
from data_prep.settings import RecordSettings
from data_prep.sources import procedural
from data_prep.writer import write_dataset

_SHARDS = {"train": 15, "validation": 2, "test": 4}  # in ShapeNet's proportions
_TIMES = (1, 8.2)
_TINY_RUN = Path(__file__).parent.parent / "tests" / "formats" / "1" / "guided_run"
_INDEXED = ("retrieval.views=2", "retrieval.match=mean", "data.clutter=0")
# A command, and the starts of the lines between which it is timed.
_WORK = {
    "Start-up of `train`": ("ssmp", (), "", "Run:"),
    "SSMP's priors": ("ssmp", ("autoencoder.steps=1",), "autoencoder 1/1", "priors:"),
    "WGA-SWIN's mean shapes": ("wga_swin", ("data.views=2",), "Run:", "mean_shapes:"),
    "RealPoint3D's index and matches": ("realpoint3d", _INDEXED, "Run:", "index:"),
    "`evaluate`, on the test fifth": (None, (), "", "Wrote"),
}


def linked_dataset(source: Path, folder: Path, times: float) -> int:
    """Repeats the source's first training shard, and returns the count of objects."""
    folder.mkdir()
    shutil.copy(source / "features.json", folder)
    info, index = (json.loads((source / n).read_text()) for n in ("dataset_info.json", INDEX_FILE))
    rows, first = index["splits"]["train"][:LEAST_SHARD], min(source.glob("*-train.*"))
    for split in info["splits"]:
        name = split["name"]
        count = round(_SHARDS[name] * times)
        split["shardLengths"] = [str(LEAST_SHARD)] * count
        index["splits"][name] = [
            row | dict.fromkeys(("id", "group"), f"{name}/{shard}/{row['id']}")
            for shard in range(count)
            for row in rows
        ]
        for shard in range(count):
            link = first.name.replace("train", name).replace("00000", f"{shard:05d}")
            (folder / link).symlink_to(first)
    write_json(folder / "dataset_info.json", info)
    write_json(folder / INDEX_FILE, index)
    return sum(map(len, index["splits"].values()))


def timed(words: list[str], first: str, last: str) -> str:
    """The time between two lines of a command, which is then ended, and its peak memory so far."""
    command, started = [sys.executable, "-um", "recon_jax.main", *words], time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            if first and line.startswith(first):
                started = time.perf_counter()
            if line.startswith(last):
                seconds = time.perf_counter() - started
                status = Path(f"/proc/{process.pid}/status").read_text()
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
                peak = int(status.split("VmHWM:")[1].split()[0])
                return f"{seconds:.1f} s, {peak / 2**20:.2f} GiB"
    raise RuntimeError(f"{words} never printed '{last}'")


def main(scratch: Path) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        write_dataset(procedural.plan(400, RecordSettings(2, 48, 2048)), scratch / "source")
    sizes = {scratch / str(times): times for times in _TIMES}
    counts = [linked_dataset(scratch / "source", data, times) for data, times in sizes.items()]
    print_header(["Work", *(f"{count:,} objects" for count in counts)], ["jax"])
    for title, (config, changes, *lines) in _WORK.items():
        cells, run = [], scratch / "run"
        for data in sizes:
            words = ["train", f"--config=configs/{config}.py", f"--workdir={run}"]
            words = words if config else ["evaluate", str(shutil.copytree(_TINY_RUN, run))]
            words += [f"--data={data}", *(f"--config.{change}" for change in changes)]
            cells.append(timed(words, *lines))
            shutil.rmtree(run)
        print_row([title, *cells])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
