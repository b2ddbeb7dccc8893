"""The fixed part of a model: from framed pixels to what its trained part takes."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np

from recon_jax.data import augment


class FrontEnd:
    """Standardises pictures and, if the run's encoder is frozen, encodes them.

    Attributes:
        variables: The frozen encoder's, or empty.
    """

    def __init__(self, frozen_encoder: nn.Module | None, variables: dict[str, Any]) -> None:
        self._encoder = frozen_encoder
        self.variables = jax.device_put(variables) if frozen_encoder else {}
        self._plain = jax.jit(augment.plain)
        self._encode = jax.jit(self._apply)

    def __call__(self, pixels: np.ndarray) -> jax.Array:
        """(..., S, S, 4) uint8 to (..., S, S, 3) pictures or (..., T, C) tokens."""
        return self.encode(self._plain(pixels))

    def encode(self, pictures: jax.Array) -> jax.Array:
        """The same from (..., S, S, 3) standardised pictures."""
        return self._encode(self.variables, pictures) if self._encoder else pictures

    def _apply(self, variables: dict[str, Any], pictures: jax.Array) -> jax.Array:
        assert self._encoder is not None
        flat = pictures.reshape(-1, *pictures.shape[-3:])
        tokens: Any = self._encoder.apply(variables, flat, False)
        return tokens.reshape(*pictures.shape[:-3], *tokens.shape[1:])
