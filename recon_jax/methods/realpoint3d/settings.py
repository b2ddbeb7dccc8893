"""RealPoint3D's sections of the config."""

from typing import Annotated, Literal, Self

import pydantic

from recon_jax.data.retrieval import SHARED, RetrievalSettings
from recon_jax.methods.base import RunSettings
from recon_jax.methods.compute import ComputeSettings
from recon_jax.methods.recipe import Recipe
from recon_jax.settings import NonNegative, Probability, Settings, Width

OWN = "own"  # the encoder's name for the network's own convolutions
_PSGN_STRIDE = 32

_Points = Annotated[int, pydantic.Field(ge=1, le=2048)]
_Radius = Annotated[float, pydantic.Field(ge=1e-3, le=100)]


class BranchSettings(Settings, frozen=True):
    """`config.branch`, the point branch.

    Attributes:
        points: Of the retrieved shape, which it sees with a longest side of 1.
        grouping: "single" gives each level its own radius, and "multi" gives both levels both.
        jitter: The standard deviation of the noise on those points in training.
    """

    points: _Points
    centres: tuple[_Points, _Points]
    radii: tuple[_Radius, _Radius]
    neighbours: _Points
    grouping: Literal["single", "multi"]
    width: Annotated[int, pydantic.Field(ge=1, le=1024)]
    jitter: NonNegative

    @pydantic.model_validator(mode="after")
    def _has_enough_points(self) -> Self:
        if not self.points >= self.centres[0] >= max(self.centres[1], self.neighbours):
            raise ValueError(
                "centres[0] must be at most points, and at least centres[1] and neighbours"
            )
        return self


class ModelSettings(ComputeSettings, frozen=True):
    """`config.model`.

    Attributes:
        variant: The "full" network, "v1" without its point branch, "retrieval" alone, or "psgn".
        token_width: Each token of an encoder other than `OWN` is narrowed to this.
        channels: Of the skip connection, and of the layers that it joins.
        fused_channels: Of the map that the fusion ends in.
        generator_widths: One for each convolution that halves that map.
        psgn_width: Of PSGN's first convolution. All its other layers scale with it.
        reverse_weight: Of the loss's term from the prediction to the truth.
        penalty: Scales the release's penalty on the kernels' squares.
    """

    variant: Literal["full", "v1", "retrieval", "psgn"]
    points: Annotated[int, pydantic.Field(ge=1024, le=2048)]
    token_width: Width
    token_dropout: Probability
    channels: Annotated[int, pydantic.Field(ge=2, le=4096)]
    fusion_width: Width
    fused_channels: Width
    skip: Literal["add", "concatenate"]
    generator_widths: Annotated[tuple[Width, ...], pydantic.Field(min_length=1, max_length=8)]
    psgn_width: Annotated[int, pydantic.Field(ge=1, le=256)]
    reverse_weight: NonNegative
    penalty: NonNegative


class RealPoint3DSettings(RunSettings, frozen=True):
    """The whole config."""

    retrieval: RetrievalSettings
    branch: BranchSettings
    model: ModelSettings
    train: Recipe

    @pydantic.model_validator(mode="after")
    def _parts_fit(self) -> Self:
        encoder, is_own = self.encoder, self.encoder.name == OWN
        if is_own and (encoder.frozen or encoder.weights):
            raise ValueError(
                f"the '{OWN}' encoder trains from nothing; give it no weights and do not freeze it"
            )
        if is_own and self.model.variant == "psgn" and self.pictures.size % _PSGN_STRIDE:
            raise ValueError(f"PSGN needs a pictures.size that is a multiple of {_PSGN_STRIDE}")
        if self.retrieves and encoder.frozen != (self.retrieval.encoder.name == SHARED):
            raise ValueError(
                f"retrieval.encoder.name must be '{SHARED}' if encoder.frozen is true, and only "
                "then; a frozen encoder is chosen with encoder.name, and serves retrieval too"
            )
        if self.branch.points > self.model.points:
            raise ValueError(f"branch.points must be at most model.points, {self.model.points}")
        return self

    @property
    def retrieves(self) -> bool:
        return self.model.variant in ("full", "retrieval")
