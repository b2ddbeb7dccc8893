"""The config's `data` and `pictures` sections."""

from typing import Annotated, Literal, Self

import numpy as np
import pydantic

from data_prep.framing import Framing, frame, load_picture
from data_prep.images import PictureLike
from data_prep.schema import category_name
from recon_jax.settings import Count, Probability, Seed, Settings

Augmentation = Literal["strong", "background"]


class DataSettings(Settings, frozen=True):
    """`config.data`.

    Attributes:
        views: Of each object in a training example, all different.
        fewer_views: The share of examples that instead repeat a smaller number of views.
        augmentation: Of labelled pictures; "background" changes only that.
        clutter: The share of training and validation examples that are put on backgrounds.
        backgrounds: A folder of pictures for that; if empty, they are generated.
        category: The only one to train and score on; if empty, all.
    """

    labelled_fraction: Annotated[float, pydantic.Field(gt=0, le=1)]
    label_seed: Seed
    truth_points: Annotated[int, pydantic.Field(ge=16, le=2048)] = 2048
    views: Annotated[int, pydantic.Field(ge=1, le=24)] = 1
    fewer_views: Probability = 0
    augmentation: Augmentation = "strong"
    clutter: Annotated[float, pydantic.Field(ge=0, le=1)] = 0
    backgrounds: str = ""
    category: Annotated[str, pydantic.AfterValidator(category_name)] = ""
    validation_pictures: Count
    cached_pictures: Count
    procedural_objects: Annotated[int, pydantic.Field(ge=20, le=100_000)] | None = None
    procedural_views: Annotated[int, pydantic.Field(ge=1, le=256)] = 6

    @pydantic.model_validator(mode="after")
    def _backgrounds_are_used(self) -> Self:
        if self.backgrounds and not self.clutter:
            raise ValueError("backgrounds are unused while clutter is 0; set it, as to 0.5")
        return self

    @property
    def clutter_kinds(self) -> list[bool]:
        """False if training has clean pictures, and True if it has cluttered ones."""
        return [False] * (self.clutter < 1) + [True] * (self.clutter > 0)


class PictureSettings(Settings, frozen=True):
    """`config.pictures`."""

    size: Annotated[int, pydantic.Field(ge=14, le=1024)]
    framing: Framing
    crop_jitter: bool

    def pixels(self, source: PictureLike, rng: np.random.Generator | None = None) -> np.ndarray:
        """(S, S, 4) uint8 RGBA as the model gets it. Training passes `rng`, for the jitter."""
        jitter = rng if self.crop_jitter else None
        return frame(load_picture(source), self.size, self.framing, jitter)
