"""binvox files, whose runs of cells go through y fastest, then z, then x."""

import re
from pathlib import Path

import numpy as np

from data_prep.errors import parsing
from data_prep.schema import VOXEL_RESOLUTION

_HEADER = re.compile(rb"#binvox 1\s.*?dim (\d+) (\d+) (\d+)\s.*?data\r?\n", re.DOTALL)


def read_grid(path: Path) -> np.ndarray:
    """(32, 32, 32) bool, indexed [x, y, z], whatever the header's translation and scale."""
    with parsing(path, "binvox file"):
        data = path.read_bytes()
        if not (header := _HEADER.match(data)):
            raise ValueError("it has no header")
        if (sides := tuple(map(int, header.groups()))) != (VOXEL_RESOLUTION,) * 3:
            raise ValueError(f"its grid is {sides}, not {VOXEL_RESOLUTION}³")
        values, counts = np.frombuffer(data[header.end() :], np.uint8).reshape(-1, 2).T
        if counts.sum() != VOXEL_RESOLUTION**3:
            raise ValueError("its runs do not fill its grid")
        return np.repeat(values > 0, counts).reshape(sides).swapaxes(1, 2)


def encode_grid(grid: np.ndarray, corner: np.ndarray, cell: float) -> bytes:
    """trimesh's own header has a comment line, which the usual `binvox_rw.py` cannot read."""
    from trimesh.voxel.runlength import dense_to_rle

    (x, y, z), side = corner, len(grid)
    header = f"#binvox 1\ndim {side} {side} {side}\ntranslate {x} {y} {z}\nscale {side * cell}\n"
    return f"{header}data\n".encode() + dense_to_rle(grid.swapaxes(1, 2).ravel(), "u1").tobytes()
