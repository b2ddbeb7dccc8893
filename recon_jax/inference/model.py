"""A trained model: pictures in, shapes out."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from data_prep.errors import UserError
from data_prep.images import PictureLike, frame, has_outline, load_picture, picture_name
from data_prep.schema import category_name
from recon_jax.compiling import fast_jit
from recon_jax.data.front_end import FrontEnd
from recon_jax.inference.shape import Shape
from recon_jax.methods import build_method, checked_settings
from recon_jax.methods.base import UNKNOWN_CATEGORY
from recon_jax.training.run_folder import RunFolder, load_variables

MAX_VIEWS = 128


class Model:
    """The best weights of a run, with the preprocessing that they were trained with.

    Attributes:
        categories: The names that `reconstruct` accepts.
    """

    def __init__(self, folder: RunFolder) -> None:
        self.description = folder.description()
        if not folder.weights.exists():
            raise UserError(f"{folder.path} has no weights yet; resume its training first")
        self.settings = checked_settings(self.description.config)
        self.categories = tuple(self.description.categories)
        self.method = build_method(self.settings, self.categories)
        self.variables = jax.device_put(load_variables(folder.weights))
        encoder = self.settings.encoder
        self._front_end = FrontEnd(
            encoder, load_variables(folder.encoder) if encoder.frozen else {}
        )
        self._predict = fast_jit(self.method.predict)

    def reconstruct(
        self, images: PictureLike | Sequence[PictureLike], category: str | None = None
    ) -> Shape:
        """Predicts the shape of one object.

        Args:
            images: One view or a list, in any order: paths, PIL images, or (H, W), (H, W, 3)
                or (H, W, 4) arrays of integers to 255 or floats to 1.
            category: One of `categories`, to overrule the model's own choice.
        """
        is_several = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
        views: Any = images if is_several else [images]
        if not 1 <= len(views) <= MAX_VIEWS:
            raise UserError(f"got {len(views)} pictures; give from 1 to {MAX_VIEWS} of one object")
        name = None if category is None else category_name(category)
        if name not in (None, *self.categories):
            raise UserError(f"category '{category}' is unknown; use {', '.join(self.categories)}")
        pixels = self.frame_views(views, warn=True)
        return self.reconstruct_batch(pixels[None], [name])[0]

    def frame_views(self, views: Sequence[PictureLike], warn: bool = False) -> np.ndarray:
        """(V, S, S, 4) uint8 as the model sees them, ordered by content."""
        settings, framed = self.settings.pictures, []
        for view in views:
            picture = load_picture(view)
            if warn and not has_outline(picture):
                warnings.warn(
                    f"{picture_name(view)} has neither a plain nor a transparent background, so "
                    "the shape may be poor; cut the object out",
                    stacklevel=3,
                )
            framed.append(frame(picture, settings.size, settings.framing))
        return np.stack(sorted(framed, key=lambda pixels: np.asarray(pixels).tobytes()))

    def reconstruct_batch(
        self, pixels: np.ndarray, categories: Sequence[str | None]
    ) -> list[Shape]:
        """From (B, V, S, S, 4) framed views. The model chooses for a name that it does not know."""
        numbers = np.array([self.category_number(name) for name in categories], np.int32)
        found = jax.device_get(self._predict(self.variables, self._front_end(pixels), numbers))
        return [
            Shape(points.copy(), self.categories[number])
            for points, number in zip(found.points, found.category, strict=True)
        ]

    def category_number(self, name: str | None) -> int:
        return self.categories.index(name) if name in self.categories else UNKNOWN_CATEGORY


def load(run: str | os.PathLike[str]) -> Model:
    """Opens a run folder. It needs neither the dataset nor a network."""
    return Model(RunFolder(Path(run).expanduser()))
