"""WGA-SWIN's sections of the config."""

import math
from typing import Annotated, Self

import pydantic

from recon_jax.methods.base import RunSettings
from recon_jax.methods.compute import ComputeSettings
from recon_jax.methods.recipe import Recipe
from recon_jax.methods.wga_swin.grouping import Grouping
from recon_jax.settings import NonNegative, Probability, Settings, Width

MOST_VIEWS = 24

_Few = Annotated[int, pydantic.Field(ge=1, le=16)]
_Depth = Annotated[int, pydantic.Field(ge=0, le=16)]


class ModelSettings(ComputeSettings, frozen=True):
    """`config.model`.

    Attributes:
        pairs: Of a Swin block and a WGA block, after the encoder.
        groups: WGA's G. None or 0 puts a shifted Swin block in each WGA block's place.
        linear_std: Of the merger's and decoder's starting linear weights. None is ±1/√fan-in.
        threshold: A cell is full if its probability is above this.
    """

    width: Width
    heads: Width
    window: _Few
    pairs: _Few
    groups: Annotated[int, pydantic.Field(ge=0)] | None
    grouping: Grouping
    token_dropout: Probability
    merger_heads: Width
    merger_neighbours: Width
    linear_std: Annotated[float, pydantic.Field(gt=0)] | None
    cross_entropy_weight: NonNegative
    threshold: Annotated[float, pydantic.Field(gt=0, lt=1)]

    @pydantic.model_validator(mode="after")
    def _fits(self) -> Self:
        if self.width % self.heads or self.width % self.merger_heads:
            raise ValueError(f"heads and merger_heads must divide width, which is {self.width}")
        if self.groups and math.isqrt(self.groups) ** 2 != self.groups:
            raise ValueError("groups must be a square number such as 36, 49 or 64, or None")
        return self


class DecoderSettings(Settings, frozen=True):
    """`config.decoder`, with an entry for each of the 4³, 8³, 16³ and 32³ stages.

    Attributes:
        depths: Swin blocks before each stage's convolution.
        expansion: How many times wider their MLPs are.
    """

    widths: tuple[Width, Width, Width, Width]
    heads: tuple[Width, Width, Width, Width]
    depths: tuple[_Depth, _Depth, _Depth, _Depth]
    expansion: _Few

    @pydantic.model_validator(mode="after")
    def _heads_fit(self) -> Self:
        attended = (*self.widths[:2], *(8 * width for width in self.widths[2:]))
        if any(width % heads for width, heads in zip(attended, self.heads, strict=True)):
            raise ValueError(f"heads must divide the widths that attention sees, {attended}")
        return self


class WGASwinSettings(RunSettings, frozen=True):
    """The whole config."""

    model: ModelSettings
    decoder: DecoderSettings
    train: Recipe
