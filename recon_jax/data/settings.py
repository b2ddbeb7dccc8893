"""The config's `data` and `pictures` sections."""

from typing import Annotated

import numpy as np
import pydantic

from data_prep.images import Framing, PictureLike, frame, load_picture
from recon_jax.settings import Count, Seed, Settings


class DataSettings(Settings, frozen=True):
    """`config.data`."""

    labelled_fraction: Annotated[float, pydantic.Field(gt=0, le=1)]
    label_seed: Seed
    truth_points: Annotated[int, pydantic.Field(ge=16, le=2048)]
    validation_pictures: Count
    cached_pictures: Count
    procedural_objects: Annotated[int, pydantic.Field(ge=20, le=100_000)] | None = None


class PictureSettings(Settings, frozen=True):
    """`config.pictures`."""

    size: Annotated[int, pydantic.Field(ge=14, le=1024)]
    framing: Framing
    crop_jitter: bool

    def pixels(self, source: PictureLike, rng: np.random.Generator | None = None) -> np.ndarray:
        """(S, S, 4) uint8 RGBA as the model gets it. Training passes `rng`, for the jitter."""
        jitter = rng if self.crop_jitter else None
        return frame(load_picture(source), self.size, self.framing, jitter)
