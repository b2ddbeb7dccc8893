"""Reads mesh files into coloured triangles in the common frame."""

import dataclasses
from pathlib import Path

import numpy as np
import trimesh

from data_prep.errors import UserError
from data_prep.surfaces import area_normals

MESH_SUFFIXES = (".glb", ".gltf", ".obj", ".off", ".ply", ".stl")
MAX_FILE_BYTES = 2**30
MAX_FACES = 10_000_000
_PLAIN_GREY = 160


@dataclasses.dataclass(frozen=True)
class Mesh:
    """A two-sided triangle soup, since real meshes are seldom closed or consistently wound.

    Attributes:
        triangles: (F, 3, 3) corner positions.
        colours: (F, 3, 3) corner colours, sRGB from 0 to 255.
    """

    triangles: np.ndarray
    colours: np.ndarray

    def area_normals(self) -> np.ndarray:
        """(F, 3) face normals, each as long as twice its face's area."""
        return area_normals(self.triangles)


def load_mesh(path: Path) -> Mesh:
    """Reads every part of a mesh file, placed as its scene says, into the common frame."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB; simplify it")
    try:
        scene = trimesh.load_scene(path, process=False)
        placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
        parts = [
            (transform, part)
            for transform, name in placed
            if isinstance(part := scene.geometry[name], trimesh.Trimesh) and len(part.faces)
        ]
        if not parts:
            raise UserError("it holds no triangles")
        if sum(len(part.faces) for _, part in parts) > MAX_FACES:
            raise UserError(f"it has more than {MAX_FACES:,} faces; simplify it")
        triangles = [trimesh.transform_points(p.vertices, matrix)[p.faces] for matrix, p in parts]
        colours = [_corner_colours(part) for _, part in parts]
    except UserError:
        raise
    except Exception as error:  # trimesh's parsers raise whatever the bad bytes lead to
        raise UserError(f"it is not a readable {path.suffix} file ({error})") from error
    return normalise(Mesh(np.concatenate(triangles), np.concatenate(colours)))


def _corner_colours(part: trimesh.Trimesh) -> np.ndarray:
    shape = (len(part.faces), 3, 3)
    visual = part.visual
    if isinstance(visual, trimesh.visual.TextureVisuals):
        sampled = None if visual.uv is None else visual.material.to_color(visual.uv)
        if sampled is None or np.ndim(sampled) == 1:
            return np.broadcast_to(visual.material.main_color[:3], shape)
        return sampled[part.faces, :3]
    if visual is not None and visual.kind == "vertex":
        return visual.vertex_colors[part.faces, :3]
    if visual is not None and visual.kind == "face":
        return np.broadcast_to(visual.face_colors[:, None, :3], shape)
    return np.full(shape, _PLAIN_GREY, np.uint8)


def normalise(mesh: Mesh) -> Mesh:
    """Drops faces without area, centres the bounding box and scales its diagonal to 1."""
    if not np.isfinite(mesh.triangles).all():
        raise UserError("some of its coordinates are not finite")
    has_area = mesh.area_normals().any(axis=1)
    if not has_area.any():
        raise UserError("its surface has no area")
    triangles = mesh.triangles[has_area]
    low, high = triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1))
    return Mesh((triangles - (low + high) / 2) / np.linalg.norm(high - low), mesh.colours[has_area])
