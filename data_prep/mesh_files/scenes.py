"""Reads glTF, GLB, STL and STEP files through trimesh."""

import importlib.util
import re
import urllib.parse
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from data_prep.assets import Assets
from data_prep.errors import UserError
from data_prep.meshes import Mesh, Part, check_face_count
from data_prep.textures import TextureShelf

_HEAD_BYTES = 2**20
_COMPRESSION = re.compile(rb'"(KHR_draco_mesh_compression|(?:EXT|KHR)_meshopt_compression)"')
_STL_HEADER, _STL_FACE = 84, 50
# Curved faces are cut to within a thousandth of each edge's length, whatever the unit.
_STEP_OPTIONS: dict[str, Any] = {"tol_linear": 1e-3, "tol_angular": 0.3, "tol_relative": True}


class _Resolver(trimesh.resolvers.FilePathResolver):
    """Looks for what a file names as `Assets` does, and notes what it cannot find."""

    def __init__(self, path: Path, assets: Assets, notes: list[str]) -> None:
        super().__init__(str(path))
        self._assets, self._notes = assets, notes

    def get(self, name: str) -> bytes:
        if found := self._assets.find(name) or self._assets.find(urllib.parse.unquote(name)):
            return found.read()
        self._notes.append(f"'{name}' is missing, so a plain colour is drawn")
        raise ValueError(f"'{name}' is missing")


def read_scene(path: Path, assets: Assets) -> Mesh:
    suffix, shelf = path.suffix.casefold(), TextureShelf()
    is_step = suffix in (".step", ".stp")
    if is_step and not importlib.util.find_spec("cascadio"):
        raise UserError("STEP files need an extra: pip install 'recon-jax[step]'")
    _check_header(path, suffix)
    resolver = _Resolver(path, assets, shelf.notes)
    options = _STEP_OPTIONS if is_step else {}
    scene = trimesh.load_scene(path, resolver=resolver, process=False, **options)
    placed = [
        (transform, geometry)
        for transform, name in (scene.graph[node] for node in scene.graph.nodes_geometry)
        if isinstance(geometry := scene.geometry[name], trimesh.Trimesh) and len(geometry.faces)
    ]
    check_face_count(sum(len(geometry.faces) for _, geometry in placed))
    return Mesh.of(
        [_part(geometry, transform, shelf) for transform, geometry in placed], shelf.notes
    )


def _check_header(path: Path, suffix: str) -> None:
    """Refuses what is too large or cannot be decoded, before the whole file is read."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if suffix == ".stl":
        count = int.from_bytes(head[_STL_HEADER - 4 : _STL_HEADER], "little")
        if path.stat().st_size == _STL_HEADER + _STL_FACE * count:
            check_face_count(count)
    if suffix in (".glb", ".gltf") and (compression := _COMPRESSION.search(head)):
        raise UserError(f"it uses {compression[1].decode()}; export it without compression")


def _part(geometry: trimesh.Trimesh, transform: np.ndarray, shelf: TextureShelf) -> Part:
    faces, visual = geometry.faces, geometry.visual
    part = Part(trimesh.transform_points(geometry.vertices, transform)[faces])
    if isinstance(visual, trimesh.visual.TextureVisuals):
        material = visual.material
        if not isinstance(material, trimesh.visual.material.PBRMaterial):
            return part
        image, factor = material.baseColorTexture, material.baseColorFactor
        tint = np.full(3, 255) if factor is None else factor[:3]
        if visual.uv is not None and image is not None and (texture := shelf.decoded(image)):
            return Part(part.triangles, tint, visual.uv[faces], texture)
        if (painted := visual.vertex_attributes.get("color")) is not None:
            colours = trimesh.visual.color.to_rgba(_eight_bit(painted))[faces, :3]
            return part._replace(colours=colours * (tint / 255))
        return part._replace(colours=material.main_color[:3])
    if visual is not None and visual.kind == "vertex":
        return part._replace(colours=visual.vertex_colors[faces, :3])
    if visual is not None and visual.kind == "face":
        return part._replace(colours=visual.face_colors[:, None, :3])
    return part


def _eight_bit(colours: np.ndarray) -> np.ndarray:
    return (colours >> 8).astype(np.uint8) if colours.dtype == np.uint16 else colours
