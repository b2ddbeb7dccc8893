"""A mesh's textures: decoding them, and looking up their colours."""

import io

import numpy as np
from PIL import Image

from data_prep.assets import Assets
from data_prep.images import FORMATS, MAX_PIXELS, without_pixel_warning
from data_prep.meshes import Mesh

_FORMATS = (*FORMATS, "DDS", "TGA")
_MOST_SIDE = 1024
_LEVELS = 11  # of halving, from that side to one texel


class TextureShelf:
    """Decodes each of a mesh's textures once. One that fails costs a note, and not the mesh."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._textures: dict[str | int, Image.Image | None] = {}

    def named(self, name: str, beside: Assets) -> Image.Image | None:
        if not (found := beside.find(name)):
            self.notes.append(f"its texture '{name}' is missing, so a plain colour is drawn")
            return None
        return self._once(found.file, f"its texture '{name}'", found)

    def decoded(self, image: Image.Image) -> Image.Image | None:
        return self._once(id(image), "one of its textures", image)

    def _once(self, key: str | int, name: str, source: Assets | Image.Image) -> Image.Image | None:
        if key not in self._textures:
            try:
                self._textures[key] = _small_rgb(source)
            except (
                OSError,
                ValueError,
                SyntaxError,
                NotImplementedError,
                Image.DecompressionBombError,
            ):
                self._textures[key] = None
                self.notes.append(f"{name} is unreadable or too large, so a plain colour is drawn")
        return self._textures[key]


def _small_rgb(source: Assets | Image.Image) -> Image.Image:
    if not isinstance(source, Image.Image):
        with without_pixel_warning():
            source = Image.open(io.BytesIO(source.read()), formats=_FORMATS)
    if source.width * source.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    source.draft(None, (_MOST_SIDE, _MOST_SIDE))
    if source.mode.startswith("I;16"):
        source = Image.fromarray((np.asarray(source) >> 8).astype(np.uint8))
    texture = (source.convert("RGBA") if source.mode == "P" else source).convert("RGB")
    texture.thumbnail((_MOST_SIDE, _MOST_SIDE))
    return texture


class TextureSampler:
    """Keeps every texture at every halving, so that a fine pattern blurs instead of aliasing."""

    def __init__(self, mesh: Mesh) -> None:
        assert mesh.uv is not None
        white = Image.new("RGB", (1, 1), "white")
        texels, layouts, start = [], {}, 0
        for key, level in {id(each): each or white for each in mesh.textures}.items():
            layouts[key] = layout = np.zeros((_LEVELS, 3), int)
            for number in range(_LEVELS):
                layout[number] = start, *level.size
                texels.append(np.asarray(level).reshape(-1, 3))
                start, level = start + len(texels[-1]), level.reduce(2)
        self._texels = np.concatenate(texels)
        self._layouts = np.stack([layouts[id(each)] for each in mesh.textures])
        self._uv, self._materials = mesh.uv, mesh.materials

        (a, b), (c, d) = (mesh.uv[:, 1:] - mesh.uv[:, :1]).astype(float).transpose(1, 2, 0)
        texel_areas = np.abs(a * d - b * c) * self._layouts[mesh.materials, 0, 1:].prod(axis=1)
        self._density = np.sqrt(texel_areas / np.linalg.norm(mesh.area_normals(), axis=1))

    def __call__(self, faces: np.ndarray, weights: np.ndarray, pixel: float) -> np.ndarray:
        """(N, 3) colours from 0 to 1, at (3, N) corner weights, for a pixel of that side."""
        levels = np.log2(np.maximum(self._density[faces] * pixel, 1)).round().astype(int)
        start, width, height = self._layouts[self._materials[faces], levels.clip(0, _LEVELS - 1)].T
        right, up = np.einsum("cn,ncd->dn", weights, self._uv[faces]) % 1
        column = np.minimum((right * width).astype(int), width - 1)
        row = np.minimum(((1 - up) * height).astype(int), height - 1)
        return self._texels[start + row * width + column] / np.float32(255)
