"""`predict` with a trained run from the shell and Python."""

import argparse
import dataclasses
import subprocess
import sys
import tempfile
from pathlib import Path

import recon_jax
from benchmarks.timing import median_seconds, print_header, print_row
from data_prep import scenes
from recon_jax.data.dataset import Dataset


def python(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def time_predict(run: Path, data: Path, scratch: Path, rounds: int) -> None:
    dataset, model = Dataset(data), recon_jax.load(run)
    views = dataset.record(dataset.rows("train")[0]).views
    picture = scratch / "view.png"
    picture.write_bytes(views[0])
    predict = ("predict", run, picture, "--out", scratch / "shape.ply", "--overwrite")
    many, photo = [views[number % len(views)] for number in range(64)], scratch / "photo.jpg"
    scenes.generated(0).resize((4032, 3024)).save(photo)
    shape = model.reconstruct(picture)
    contenders = {
        "`predict` from the shell, second call": lambda: python("-m", "recon_jax.main", *predict),
        "Importing JAX, Flax and Orbax": lambda: python("-c", "import flax, orbax.checkpoint"),
        "`model.reconstruct`, 1 view": lambda: model.reconstruct(picture),
        "`model.reconstruct`, 8 views": lambda: model.reconstruct(views[:8]),
        "`model.reconstruct`, a busy photo of 12 megapixels": lambda: model.reconstruct(photo),
        "`model.reconstruct_many`, 64 objects": lambda: list(model.reconstruct_many(many)),
        "`shape.save` as STL": lambda: dataclasses.replace(shape).save(scratch / "shape.stl"),
    }
    for name, seconds in median_seconds(contenders, rounds).items():
        print_row([name, f"{1000 * seconds:,.0f} ms"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print_header(["Work", "Time"], ["jax"])
    with tempfile.TemporaryDirectory() as scratch:
        time_predict(arguments.run, arguments.data, Path(scratch), arguments.rounds)
