"""The fixed part of a model: from framed pixels to what its trained part takes."""

from typing import Any

import jax
import numpy as np

from recon_jax.compiling import fast_jit
from recon_jax.data import augment
from recon_jax.nn.encoders import EncoderSettings
from recon_jax.nn.vgg import VGG16


class FrontEnd:
    """Standardises pictures and, if the run's encoder is frozen, encodes them.

    Attributes:
        variables: The frozen encoder's, or empty.
    """

    def __init__(self, encoder: EncoderSettings, variables: dict[str, Any]) -> None:
        self._encoder = encoder.module() if encoder.frozen else None
        if isinstance(self._encoder, VGG16):
            variables = self._encoder.frozen_variables(variables)
        self.variables = jax.device_put(variables) if encoder.frozen else {}
        self._plain = jax.jit(augment.plain)
        self._encode = fast_jit(self.apply)

    def __call__(self, pixels: np.ndarray) -> jax.Array:
        """(..., S, S, 4) uint8 to (..., S, S, 3) pictures or (..., T, C) tokens."""
        return self.encode(self._plain(pixels))

    def encode(self, pictures: jax.Array) -> jax.Array:
        """The same from (..., S, S, 3) standardised pictures."""
        return self._encode(self.variables, pictures) if self._encoder else pictures

    def apply(self, variables: dict[str, Any], pictures: jax.Array) -> jax.Array:
        """`encode` as a pure function of `variables`, for use inside another jit."""
        if self._encoder is None:
            return pictures
        flat = pictures.reshape(-1, *pictures.shape[-3:])
        tokens: Any = self._encoder.apply(variables, flat, False)
        return tokens.reshape(*pictures.shape[:-3], *tokens.shape[1:])
