"""Start-up, prediction and evaluation with each method's `small`, from the shell and Python.

The runs take one step from random weights, which predict as fast as trained ones.
"""

import contextlib
import dataclasses
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.timing import median_seconds, milliseconds, print_header, print_row
from benchmarks.workers import in_own_process

_ONE_STEP = {
    "ssmp": {"autoencoder.steps": 1, "warmup.steps": 1, "teacher.steps": 0},
    "wga_swin": {"train.steps": 1},
    "realpoint3d": {"train.steps": 1, "retrieval.views": 1},
}
_QUICK = {"encoder.weights": "", "data.cached_pictures": 1, "data.validation_pictures": 4}
_OBJECTS, _PROGRAM = 40, ("-m", "recon_jax.main")
_IMPORTS = "Importing JAX, Flax and Orbax"


def python(*words: object) -> Callable[[], object]:
    command = [sys.executable, *map(str, words)]
    return lambda: subprocess.run(command, check=True, capture_output=True)


def make_run(method: str, data: Path, run: Path) -> None:
    from recon_jax.config import load_config
    from recon_jax.training.run import train

    changes = _QUICK | _ONE_STEP[method] | {"data.clutter": 1}
    with contextlib.redirect_stdout(sys.stderr):
        train(load_config(f"configs/{method}.py:small", changes), data, run)


def from_python(run: Path, data: Path, scratch: Path) -> dict[str, float]:
    import recon_jax
    from data_prep import scenes
    from recon_jax.data.dataset import Dataset
    from recon_jax.evaluation.scoring import evaluate

    dataset, model = Dataset(data), recon_jax.load(run)
    views, picture = dataset.record(dataset.rows("train")[0]).views, scratch / "view.png"
    picture.write_bytes(views[0])
    scenes.generated(0).resize((4032, 3024)).save(photo := scratch / "photo.jpg")
    shape = model.reconstruct(picture)
    contenders = {
        "`model.reconstruct`, 1 view": lambda: model.reconstruct(picture),
        "`model.reconstruct`, 8 views": lambda: model.reconstruct(views),
        "`model.reconstruct`, a busy photo of 12 megapixels": lambda: model.reconstruct(photo),
        "`model.reconstruct_many`, 32 objects": lambda: list(model.reconstruct_many(4 * views)),
        "`shape.save` as STL": lambda: dataclasses.replace(shape).save(scratch / "shape.stl"),
    }
    seconds, started = median_seconds(contenders, 2), time.perf_counter()
    evaluate(run, split="train")
    return seconds | {"`evaluate` in Python, compiling too": time.perf_counter() - started}


def from_shell(run: Path, scratch: Path) -> dict[str, float]:
    predict = "predict", run, scratch / "view.png", "--out", scratch / "shape.glb", "--overwrite"
    contenders = {
        "`--help`": python(*_PROGRAM, "--help"),
        _IMPORTS: python("-c", "import flax, orbax.checkpoint"),
        "`predict` from the shell, second call": python(*_PROGRAM, *predict),
    }
    evaluate = python(*_PROGRAM, "evaluate", run, "--split=train")
    return median_seconds(contenders, 3) | median_seconds(
        {"`evaluate` from the shell, second call": evaluate}, 1
    )


def main(scratch: Path) -> None:
    data, columns = scratch / "data", []
    python(*_PROGRAM, "prepare", "procedural", f"--count={_OBJECTS}", "--views=8", "--out", data)()
    for method in _ONE_STEP:
        in_own_process(make_run, method, data, run := scratch / method)
        seconds = in_own_process(from_python, run, data, scratch)
        columns.append(from_shell(run, scratch) | seconds)
    print_header(["Work", "SSMP", "WGA-SWIN", "RealPoint3D"], ["jax"])
    for name in columns[0]:
        ratio = " ({:.1f} times the imports)".format if name.startswith("`predict`") else "".format
        print_row([name, *(milliseconds(c[name]) + ratio(c[name] / c[_IMPORTS]) for c in columns)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
