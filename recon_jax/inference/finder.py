"""Finds a small object in a busy photo, as the region that is least like the photo's border."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from recon_jax.compiling import fast_jit
from recon_jax.data import augment
from recon_jax.data.front_end import FrontEnd
from recon_jax.methods.base import RunSettings
from recon_jax.nn.dinov2 import DinoV2Small

_SIDE, _GRID = 224, 16
_BORDER = np.flatnonzero(np.pad(np.zeros((_GRID - 2,) * 2, bool), 1, constant_values=True))
_TEMPERATURE = 0.1
# A photo that is cropped to its object has that on its border too. These keep such a one whole.
_LEAST_CONTRAST, _LEAST_PATCHES, _LARGEST_SHARE = 0.27, 6, 0.6


class Finder:
    """Uses the published DINOv2 that a run holds as its frozen encoder."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables, self._strangeness = variables, fast_jit(_strangeness)

    @classmethod
    def of(cls, settings: RunSettings, front_end: FrontEnd) -> Self | None:
        encoder = settings.encoder
        has_features = encoder.name == "dinov2_small" and encoder.frozen and encoder.weights
        fits = has_features and settings.pictures.framing == "object"
        return cls(front_end.variables) if fits else None

    def __call__(self, picture: Image.Image) -> list[float] | None:
        """Left, top, right and bottom, or None if the whole picture is the better frame."""
        small = picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
        cells = standing_out(np.asarray(self._strangeness(self._variables, np.asarray(small))))
        if cells is None:
            return None
        box = cells / _GRID * picture.size
        is_small = np.ptp(box, axis=0).max() < _LARGEST_SHARE * max(picture.size)
        return box.ravel().tolist() if is_small and np.ptp(box, axis=0).min() >= 2 else None


def standing_out(scores: np.ndarray) -> np.ndarray | None:
    """The (2, 2) corners, right then down, of the strongest region of (G, G) scores."""
    from scipy import ndimage  # it would slow every `predict`

    scores = scores - np.percentile(scores, 10)
    regions, count = ndimage.label(scores > scores.max() / 2, np.ones((3, 3)))
    if not count:
        return None
    best = int(np.argmax(ndimage.sum_labels(scores, regions, range(1, count + 1))))
    rows, columns = ndimage.find_objects(regions)[best]
    outside = np.ones(scores.shape, bool)
    outside[rows, columns] = False
    if not outside.any() or (regions == best + 1).sum() < _LEAST_PATCHES:
        return None
    if np.percentile(scores[rows, columns], 75) - scores[outside].mean() < _LEAST_CONTRAST:
        return None
    return np.array([[columns.start, rows.start], [columns.stop, rows.stop]])


def _strangeness(variables: dict[str, Any], pixels: jax.Array) -> jax.Array:
    """(G, G) cosine distances to the nearest patches of the border, averaged over like patches."""
    tokens: Any = DinoV2Small(grid=None).apply(variables, augment.plain(pixels[None]))
    patches = tokens[0, 1:] / jnp.linalg.norm(tokens[0, 1:], axis=1, keepdims=True)
    likeness = jnp.where(np.eye(_GRID**2, dtype=bool), -jnp.inf, patches @ patches.T)
    distances = 1 - jax.lax.top_k(likeness[:, _BORDER], 3)[0].mean(axis=1)
    return (jax.nn.softmax(likeness / _TEMPERATURE) @ distances).reshape(_GRID, _GRID)
