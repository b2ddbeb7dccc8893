"""Renders meshes on the CPU by casting rays with Embree, so no OpenGL or display is needed."""

import itertools
from typing import NamedTuple

import numpy as np
from embreex import mesh_construction, rtcore_scene
from scipy import ndimage

from data_prep.cameras import Camera, project
from data_prep.looks import Lighting, Paint
from data_prep.meshes import Mesh, bounds
from data_prep.textures import TextureSampler

_SUBPIXELS = np.array([[-1, -3], [3, -1], [1, 3], [-3, 1]]) / 8  # a rotated grid
_SHININESS = 24
_FRONT_LIFT = 5e-6  # along its normal, so that a face wins over one back to back with it
_SHADOW_GAP = 1e-3  # keeps a face from shading itself


class View(NamedTuple):
    """One picture to draw. Without `paint`, the mesh has its own materials."""

    camera: Camera
    size: int
    lighting: Lighting = Lighting()
    paint: Paint | None = None


class Renderer:
    """Builds the ray-casting structure for one mesh once, then draws any number of views."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self._scene = mesh, rtcore_scene.EmbreeScene()
        normals = mesh.area_normals()
        self._normals = (normals / np.linalg.norm(normals, axis=1, keepdims=True)).astype("f4")
        # SketchUp's exports, and so ShapeNet, have each face twice, with a material for each side.
        lift = _FRONT_LIFT * (len(mesh.textures) > 1) * self._normals[:, None]
        mesh_construction.TriangleMesh(self._scene, (mesh.triangles + lift).astype(np.float32))
        self._textures = None if mesh.uv is None else TextureSampler(mesh)
        self._box = np.array(list(itertools.product(*zip(*bounds(mesh.triangles), strict=True))))

    def render(self, view: View) -> np.ndarray:
        """(size, size, 4) uint8 RGBA, transparent around the object, with a soft outline."""
        size = view.size
        box = project(view.camera.projection, self._box) * size
        left, top = np.floor(box.min(axis=0)).clip(0, size - 1).astype(int)
        right, bottom = (np.floor(box.max(axis=0)) + 1).clip(1, size).astype(int)
        centres = np.stack(np.meshgrid(np.arange(left, right), np.arange(top, bottom)), -1) + 0.5
        window = self._cast(view, centres / size)

        covered = window[..., 3] > 0
        outline = ndimage.binary_dilation(covered) & ~ndimage.binary_erosion(covered)
        samples = self._cast(view, (centres[outline][:, None] + _SUBPIXELS) / size)
        samples = np.concatenate([samples, window[outline][:, None]], axis=1)
        hits = np.count_nonzero(samples[..., 3], axis=1)[:, None]
        window[outline] = np.column_stack(
            [samples[..., :3].sum(axis=1) / np.maximum(hits, 1), samples[..., 3].mean(axis=1)]
        )

        picture = np.zeros((size, size, 4), np.uint8)
        picture[top:bottom, left:right] = window.round().clip(0, 255)
        return picture

    def _cast(self, view: View, positions: np.ndarray) -> np.ndarray:
        """(..., 2) fractions of the picture to (..., 4) RGBA from 0 to 255."""
        camera, light, axes = view.camera, view.lighting, view.camera.axes
        offsets = (positions.reshape(-1, 2) - 0.5) / camera.focal_length
        directions = (offsets @ axes[:2] + axes[2]).astype(np.float32)
        origins = np.tile(camera.position.astype(np.float32), (len(directions), 1))
        found = self._scene.run(origins, directions, output=1)

        hit = np.flatnonzero(found["primID"] >= 0)
        face, u, v = found["primID"][hit], found["u"][hit], found["v"][hit]
        normals = self._normals[face]
        normals *= -np.sign(np.einsum("nd,nd->n", normals, directions[hit]))[:, None]
        towards_key = light.direction @ axes
        key, headlight = np.maximum(np.stack([towards_key, -axes[2]]) @ normals.T, 0)
        places = None
        if view.paint or light.casts_shadows:
            places = origins[hit] + found["tfar"][hit, None] * directions[hit]
        if light.casts_shadows:
            key *= self._is_lit(places + _SHADOW_GAP * normals, towards_key)

        if view.paint and places is not None:
            colour = view.paint.at(self.mesh.materials[face], places)
        else:
            colour = self._own_colours(view, face, np.stack([1 - u - v, u, v]))
        colour = colour * (light.ambient + light.key * key + light.headlight * headlight)[:, None]
        if light.gloss:
            halfway = (towards_key - axes[2]) / np.linalg.norm(towards_key - axes[2])
            highlight = np.maximum(normals @ halfway, 0) ** _SHININESS * (key > 0)
            colour += 255 * light.gloss * highlight[:, None]
        rgba = np.zeros((len(directions), 4), np.float32)
        rgba[hit, :3] = colour * light.tint
        rgba[hit, 3] = 255
        return rgba.reshape(*positions.shape[:-1], 4)

    def _own_colours(self, view: View, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
        colours = np.einsum("cn,ncd->nd", weights, self.mesh.colours[faces])
        if self._textures is None:
            return colours
        pixel = view.camera.distance / (view.camera.focal_length * view.size)
        return colours * self._textures(faces, weights, pixel)

    def _is_lit(self, places: np.ndarray, towards_light: np.ndarray) -> np.ndarray:
        directions = np.tile(towards_light.astype(np.float32), (len(places), 1))
        return self._scene.run(places, directions) < 0
