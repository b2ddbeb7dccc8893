"""`prepare` on generated meshes and full-size trees, and beside trimesh on real meshes."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import trimesh

from benchmarks import trees
from benchmarks.timing import print_header, print_row
from data_prep.cameras import FOCAL_LENGTH, random_camera
from data_prep.files import find_files
from data_prep.images import encode_png
from data_prep.mesh_files import MESH_SUFFIXES, load_mesh
from data_prep.records import product_from_mesh
from data_prep.schema import SPLITS
from data_prep.settings import RecordSettings
from recon_jax.data.dataset import Dataset

_PEER_MESHES = 20


def run_prepare(title: str, source: str, folder: Path, *options: str) -> None:
    """Through the command line, with the peak of its processes' memory together."""
    out, peak, started = folder.with_name("data"), 0, time.perf_counter()
    words = ["-m", "recon_jax.main", "prepare", source, str(folder), "--out", str(out), *options]
    process = psutil.Popen([sys.executable, *words], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.2)
    seconds, dataset = time.perf_counter() - started, Dataset(out)
    count = sum(len(dataset.rows(split)) for split in SPLITS)
    size = sum(file.stat().st_size for file in out.iterdir())
    rate = count / seconds / (os.cpu_count() or 1)
    figures = f"{seconds:,.0f} s", f"{rate:.1f}", f"{peak / 2**20:,.0f} MiB", f"{size / 1e9:.2f} GB"
    print_row([title, f"{count:,}", *figures])
    shutil.rmtree(out)
    shutil.rmtree(folder)


def with_trimesh(file: Path) -> None:
    """The same parts by trimesh's own calls, without textures or smooth outlines."""
    mesh, rng = (
        trimesh.load_mesh(file, process=False, skip_materials=True),
        np.random.default_rng(0),
    )
    mesh.apply_translation(-mesh.bounds.mean(axis=0)).apply_scale(1 / mesh.scale)
    offsets = ((np.indices((137, 137)).reshape(2, -1).T[:, ::-1] + 0.5) / 137 - 0.5) / FOCAL_LENGTH
    for _ in range(24):
        camera = random_camera(rng)
        rays = offsets @ camera.axes[:2] + camera.axes[2]
        faces = mesh.ray.intersects_first(np.tile(camera.position, (len(rays), 1)), rays)
        shade = 255 * np.abs(mesh.face_normals[faces] @ camera.axes[2])
        pixels = (
            np.column_stack([shade, shade, shade, np.full(len(rays), 255)]) * (faces >= 0)[:, None]
        )
        encode_png(pixels.astype(np.uint8).reshape(137, 137, 4))
    mesh.sample(8192)
    mesh.voxelized(mesh.extents.max() / 32).fill()


def beside_trimesh(folder: Path) -> None:
    files = [folder / file for file in find_files(folder, MESH_SUFFIXES)]
    files = files[:: -(-len(files) // _PEER_MESHES)]

    def mean_ms(work: Callable[[Path], object]) -> float:
        work(files[0])
        started = time.perf_counter()
        for file in files:
            work(file)
        return 1000 * (time.perf_counter() - started) / len(files)

    pairs = {
        "reading": (load_mesh, lambda file: trimesh.load_mesh(file, process=False)),
        "a whole record": (
            lambda file: product_from_mesh(load_mesh(file), "", RecordSettings()),
            with_trimesh,
        ),
    }
    for name, contenders in pairs.items():
        ours, theirs = map(mean_ms, contenders)
        cells = f"{ours:.0f} ms", f"{theirs:.0f} ms ({theirs / ours:.1f}×)"
        print_row([f"{folder.name}, {len(files)} meshes: {name}", *cells])


if __name__ == "__main__":
    sources = ("meshes", "shapenet", "pix3d", "objectnet3d", "modelnet")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", nargs="*", choices=sources, default=["meshes"])
    parser.add_argument("--peer", nargs="*", type=Path, default=[], help="folders of real meshes")
    arguments = parser.parse_args()
    print_header(["Work on one mesh, in one process", "Ours", "trimesh"], ["trimesh", "embreex"])
    with tempfile.TemporaryDirectory() as scratch:
        trees.meshes(generated := Path(scratch, "Generated OBJ"), _PEER_MESHES)
        for folder in arguments.peer or [generated]:
            beside_trimesh(folder)
    print_header(["Source", "Objects", "Time", "A second a core", "Peak memory", "Size"], ["numpy"])
    for source in arguments.sources:
        with tempfile.TemporaryDirectory() as scratch:
            tree = Path(scratch, source)
            for count in (60, 600) if source == "meshes" else ():
                trees.meshes(tree, count)
                run_prepare("OBJ meshes", source, tree)
            if source != "meshes":
                getattr(trees, source)(tree)
                run_prepare(source, source, tree, *["--views=1"] * (source == "modelnet"))
