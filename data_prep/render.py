"""Renders meshes on the CPU by casting rays with Embree, so no OpenGL or display is needed."""

import itertools

import numpy as np
from embreex import mesh_construction, rtcore_scene
from scipy import ndimage

from data_prep.cameras import FOCAL_LENGTH, Camera, project
from data_prep.meshes import Mesh

_SUBPIXELS = np.array([[-1, -3], [3, -1], [1, 3], [-3, 1]]) / 8  # a rotated grid
_KEY_LIGHT = np.array([-0.35, -0.75, -0.56])  # in camera axes: above, left of and behind it
_AMBIENT, _KEY, _HEADLIGHT = 0.3, 0.45, 0.3


class Renderer:
    """Builds the ray-casting structure for one mesh once, then draws any number of views."""

    def __init__(self, mesh: Mesh) -> None:
        self._scene = rtcore_scene.EmbreeScene()
        mesh_construction.TriangleMesh(self._scene, mesh.triangles.astype(np.float32))
        normals = mesh.area_normals()
        self._normals = (normals / np.linalg.norm(normals, axis=1, keepdims=True)).astype("f4")
        self._colours = mesh.colours.astype(np.float32)
        bounds = mesh.triangles.min(axis=(0, 1)), mesh.triangles.max(axis=(0, 1))
        self._box = np.array(list(itertools.product(*zip(*bounds, strict=True))))

    def render(self, camera: Camera, size: int) -> np.ndarray:
        """(size, size, 4) uint8 RGBA, transparent around the object, with a soft outline."""
        box = project(camera.projection, self._box) * size
        left, top = np.floor(box.min(axis=0)).clip(0, size - 1).astype(int)
        right, bottom = (np.floor(box.max(axis=0)) + 1).clip(1, size).astype(int)
        centres = np.stack(np.meshgrid(np.arange(left, right), np.arange(top, bottom)), -1) + 0.5
        window = self._cast(camera, centres / size)

        covered = window[..., 3] > 0
        outline = ndimage.binary_dilation(covered) & ~ndimage.binary_erosion(covered)
        samples = self._cast(camera, (centres[outline][:, None] + _SUBPIXELS) / size)
        samples = np.concatenate([samples, window[outline][:, None]], axis=1)
        hits = np.count_nonzero(samples[..., 3], axis=1)[:, None]
        window[outline] = np.column_stack(
            [samples[..., :3].sum(axis=1) / np.maximum(hits, 1), samples[..., 3].mean(axis=1)]
        )

        picture = np.zeros((size, size, 4), np.uint8)
        picture[top:bottom, left:right] = window.round().clip(0, 255)
        return picture

    def _cast(self, camera: Camera, positions: np.ndarray) -> np.ndarray:
        """(..., 2) fractions of the picture to (..., 4) RGBA from 0 to 255."""
        axes = camera.axes
        offsets = (positions.reshape(-1, 2) - 0.5) / FOCAL_LENGTH
        directions = (offsets @ axes[:2] + axes[2]).astype(np.float32)
        origins = np.tile(camera.position.astype(np.float32), (len(directions), 1))
        found = self._scene.run(origins, directions, output=1)

        hit = np.flatnonzero(found["primID"] >= 0)
        face, u, v = found["primID"][hit], found["u"][hit], found["v"][hit]
        colour = np.einsum("cn,ncd->nd", np.stack([1 - u - v, u, v]), self._colours[face])
        normals = self._normals[face]
        normals *= -np.sign(np.einsum("nd,nd->n", normals, directions[hit]))[:, None]
        key, headlight = np.maximum(np.stack([_KEY_LIGHT @ axes, -axes[2]]) @ normals.T, 0)

        rgba = np.zeros((len(directions), 4), np.float32)
        rgba[hit, :3] = colour * (_AMBIENT + _KEY * key + _HEADLIGHT * headlight)[:, None]
        rgba[hit, 3] = 255
        return rgba.reshape(*positions.shape[:-1], 4)
