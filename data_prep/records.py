"""Derives a whole record from a mesh: views, cameras, surface points and voxels."""

import dataclasses
import io

import numpy as np
from PIL import Image

from data_prep.cameras import random_camera
from data_prep.errors import UserError
from data_prep.files import stable_integer
from data_prep.meshes import Mesh
from data_prep.render import Renderer
from data_prep.schema import Record
from data_prep.surfaces import sample_triangles
from data_prep.voxels import voxelise

_LIMITS = {"views": (1, 256), "size": (16, 2048), "points": (2048, 1_000_000)}


@dataclasses.dataclass(frozen=True)
class RecordSettings:
    """How much to derive from each mesh. The views default to 3D-R2N2's count and size."""

    views: int = 24
    size: int = 137
    points: int = 8192
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise UserError(f"{name} is {value}; choose from {low} to {high:,}")


def record_from_mesh(mesh: Mesh, object_id: str, settings: RecordSettings) -> Record:
    """Seeded by the id, so a record does not depend on its neighbours or on the worker count."""
    camera_rng, point_rng = np.random.default_rng(stable_integer(settings.seed, object_id)).spawn(2)
    cameras = [random_camera(camera_rng) for _ in range(settings.views)]
    renderer = Renderer(mesh)
    return Record(
        views=[_encode_png(renderer.render(camera, settings.size)) for camera in cameras],
        cameras=np.stack([camera.projection for camera in cameras]),
        points=sample_triangles(mesh.triangles, settings.points, point_rng),
        voxels=voxelise(mesh.triangles),
    )


def _encode_png(pixels: np.ndarray) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG", compress_level=3)
    return encoded.getvalue()
