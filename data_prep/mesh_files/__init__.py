"""Reads mesh files into the common frame."""

from pathlib import Path

from data_prep.assets import Assets
from data_prep.axes import Y_UP, Axes
from data_prep.errors import UserError, parsing
from data_prep.mesh_files.off import read_off
from data_prep.mesh_files.ply import read_ply
from data_prep.mesh_files.wavefront import read_obj
from data_prep.meshes import Mesh, normalise

MESH_SUFFIXES = (".glb", ".gltf", ".obj", ".off", ".ply", ".step", ".stl", ".stp")
MAX_FILE_BYTES = 2**30


def load_mesh(path: Path, axes: Axes = Y_UP, root: Path | None = None) -> Mesh:
    """Reads every part of a mesh file, placed as its scene says.

    Args:
        path: The file.
        axes: How the shape stands in it.
        root: A folder above it, outside which no material or texture is read. By default its own.
    """
    root, suffix = root or path.parent, path.suffix.casefold()
    check_file_size(path.stat().st_size)
    assets = Assets(root, path.relative_to(root).as_posix())
    with parsing("it", f"{suffix} file"):
        if suffix == ".obj":
            mesh = read_obj(path.read_bytes(), assets)
        elif suffix == ".off":
            mesh = read_off(path.read_bytes())
        elif suffix == ".ply":
            mesh = read_ply(path.read_bytes(), assets)
        else:
            from data_prep.mesh_files.scenes import read_scene  # trimesh is slow to import

            mesh = read_scene(path, assets)
    return normalise(mesh, axes)


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB; simplify it")
