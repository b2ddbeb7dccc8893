"""`prepare` on a folder of meshes, and `predict` with a trained run from the shell and Python."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import recon_jax
from benchmarks.timing import median_seconds, print_header, print_row
from recon_jax.data.dataset import Dataset


def python(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def time_prepare(meshes: Path, data: Path) -> None:
    started = os.times().elapsed
    python("-m", "recon_jax.main", "prepare", "meshes", meshes, "--out", data)
    seconds = os.times().elapsed - started
    count = sum(len(Dataset(data).rows(split)) for split in ("train", "validation", "test"))
    rate = f"{count / seconds / (os.cpu_count() or 1):.1f} a second a core"
    print_row([f"`prepare meshes`, {count} meshes", f"{seconds:.0f} s: {rate}"])


def time_predict(run: Path, data: Path, scratch: Path) -> None:
    dataset, model = Dataset(data), recon_jax.load(run)
    views = dataset.record(dataset.rows("train")[0]).views
    picture = scratch / "view.png"
    picture.write_bytes(views[0])
    predict = ("predict", run, picture, "--out", scratch / "shape.ply", "--overwrite")
    contenders = {
        "`predict` from the shell, second call": lambda: python("-m", "recon_jax.main", *predict),
        "Importing JAX, Flax and Orbax": lambda: python("-c", "import flax, orbax.checkpoint"),
        "`model.reconstruct`, 1 view": lambda: model.reconstruct(picture),
        "`model.reconstruct`, 8 views": lambda: model.reconstruct(views[:8]),
    }
    for name, seconds in median_seconds(contenders).items():
        print_row([name, f"{1000 * seconds:,.0f} ms"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("run", type=Path)
    arguments = parser.parse_args()
    print_header(["Work", "Time"], ["jax", "trimesh"])
    with tempfile.TemporaryDirectory() as scratch:
        time_prepare(arguments.meshes, Path(scratch, "data"))
        time_predict(arguments.run, Path(scratch, "data"), Path(scratch))
