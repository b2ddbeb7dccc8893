"""The features by which a picture finds its nearest shape."""

import threading
from typing import Annotated, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from data_prep.errors import UserError
from data_prep.files import digest, stable_integer
from data_prep.schema import Record
from recon_jax.compiling import fast_jit
from recon_jax.data.clutter import Backgrounds
from recon_jax.data.front_end import FrontEnd
from recon_jax.data.settings import PictureSettings
from recon_jax.nn.encoders import EncoderSettings
from recon_jax.settings import Settings

SHARED = "shared"
_FINGERPRINTED_WEIGHTS = 64  # of each array: enough to tell encoders apart, and quick


class RetrievalEncoder(EncoderSettings, frozen=True):
    """`config.retrieval.encoder`. The name `SHARED` stands for the run's frozen encoder."""

    section: ClassVar[str] = "retrieval.encoder"
    frozen: Literal[True] = True


class RetrievalSettings(Settings, frozen=True):
    """`config.retrieval`.

    Attributes:
        size: The model's pictures are resized to this for an encoder that is not shared.
        pooling: How the encoder's tokens become one feature.
        views: Of each shape in the index.
        match: A shape is known by the "mean" of its views, or by its "best" for each query.
    """

    encoder: RetrievalEncoder
    size: Annotated[int, pydantic.Field(ge=14, le=1024)]
    pooling: Literal["flatten", "mean", "first"]
    views: Annotated[int, pydantic.Field(ge=1, le=256)]
    match: Literal["mean", "best"]

    def starting_variables(self, seed: int) -> dict[str, Any]:
        if self.encoder.name == SHARED:
            return {}
        try:
            return self.encoder.starting_variables(self.size, seed)
        except UserError as error:  # an encoder knows its input's size by the usual setting
            raise UserError(str(error).replace("pictures.size", "retrieval.size")) from error


class Describer:
    """Gives pictures and shapes features of length 1, whose products are cosine similarities.

    Attributes:
        fingerprint: Equal for two describers only if their features can be compared.
    """

    def __init__(
        self,
        settings: RetrievalSettings,
        variables: dict[str, Any],
        pictures: PictureSettings,
        clutter_kinds: list[bool],
        front_end: FrontEnd,
    ) -> None:
        """`variables` are those of `settings.encoder`. The other arguments are the run's."""
        self.settings, self._pictures, self._front_end = settings, pictures, front_end
        self._clutter_kinds, self._backgrounds = clutter_kinds, Backgrounds.generated("index")
        self._own = None
        if settings.encoder.name != SHARED:
            self._own = FrontEnd(settings.encoder, variables)
        self.variables = self._own.variables if self._own else {}
        self._describe, self._one_at_a_time = fast_jit(self.apply), threading.Lock()
        weights = [
            np.asarray(leaf).ravel()[:_FINGERPRINTED_WEIGHTS].tolist()
            for leaf in jax.tree.leaves((variables or front_end.variables).get("params"))
        ]
        s = settings  # released indexes hold this hash, so what goes into it is fixed
        recipe = s.encoder.name, s.size, s.pooling, s.views, s.match
        self.fingerprint = digest(recipe, pictures.size, pictures.framing, clutter_kinds, weights)

    def __call__(self, pictures: jax.Array) -> jax.Array:
        """What the run's front end gives for (...) pictures, to (..., D)."""
        return self._describe(self.variables, pictures)

    def of_shape(self, record: Record, shape_id: str) -> np.ndarray:
        """(K, D): a feature for each view or for their mean, clean and cluttered as in training."""
        s, rng = self.settings, np.random.default_rng(stable_integer(shape_id))
        views = [self._pictures.pixels(record.views[v % len(record.views)]) for v in range(s.views)]
        features = []
        for cluttered in self._clutter_kinds:
            shown = [self._backgrounds.behind(view, rng) if cluttered else view for view in views]
            with self._one_at_a_time:  # threads frame together, but would each compile this
                each = self(self._front_end(np.stack(shown)))
            features.append(each if s.match == "best" else _unit(each.mean(0, keepdims=True)))
        return np.concatenate(features)

    def apply(self, variables: dict[str, Any], pictures: jax.Array) -> jax.Array:
        """A call as a pure function of `variables`, for use inside another jit."""
        tokens, side = pictures, self.settings.size
        if self._own is not None:
            resized = jax.image.resize(pictures, (*pictures.shape[:-3], side, side, 3), "bilinear")
            tokens = self._own.apply(variables, resized)
        if self.settings.pooling == "flatten":
            return _unit(tokens.reshape(*tokens.shape[:-2], -1))
        return _unit(tokens.mean(axis=-2) if self.settings.pooling == "mean" else tokens[..., 0, :])


def _unit(x: jax.Array) -> jax.Array:
    return x / jnp.maximum(jnp.linalg.norm(x, axis=-1, keepdims=True), 1e-12)
