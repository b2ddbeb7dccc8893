"""From pictures or tokens to a code, and to the maps that skip connections carry."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax

from recon_jax.nn.layers import Linear, dropout
from recon_jax.nn.planes import Conv2D


class ImageFeatures(NamedTuple):
    """A (..., D) code, and (..., H, W, C) maps from the smallest to the largest."""

    code: jax.Array
    maps: tuple[jax.Array, ...]


class Convolutions(nn.Module):
    """A paper's own layers over (B, S, S, 3) pictures. The last one's map is the code.

    Attributes:
        layers: The width, kernel size and stride of each.
        skips: The layers whose maps are kept.
    """

    layers: tuple[tuple[int, int, int], ...]
    skips: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array, key: jax.Array | None) -> ImageFeatures:
        maps = []
        for number, layer in enumerate(self.layers):
            x = nn.relu(Conv2D(*layer, name=f"conv{number}")(x))
            maps.append(x)
        return ImageFeatures(x.reshape(len(x), -1), tuple(maps[skip] for skip in self.skips))


class TokenMaps(nn.Module):
    """The same from an encoder's (B, T, C) tokens, whose last square number form a grid.

    Attributes:
        width: Of each token in the code.
        scales: How many times each map repeats the grid's cells along each side.
    """

    width: int
    map_width: int
    scales: tuple[int, ...]
    rate: float

    @nn.compact
    def __call__(self, tokens: jax.Array, key: jax.Array | None) -> ImageFeatures:
        """`key` is for dropout, in training."""
        tokens = tokens if key is None else dropout(key, tokens, self.rate)
        batch, side = len(tokens), math.isqrt(tokens.shape[1])
        code = nn.relu(Linear(self.width, name="code")(tokens)).reshape(batch, -1)
        grid = nn.relu(Linear(self.map_width, name="map")(tokens[:, -(side**2) :]))
        grid = grid.reshape(batch, side, side, -1)
        return ImageFeatures(code, tuple(grid.repeat(s, 1).repeat(s, 2) for s in self.scales))
