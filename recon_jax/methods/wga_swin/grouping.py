"""Window Grouping Attention, by which the views of one object meet (Eq. 3 to 5)."""

import itertools
import math
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from recon_jax.nn.swin import Block, multi_head
from recon_jax.nn.windows import MASKED

Grouping = Literal["cells", "strided"]


class GroupingBlock(Block):
    """Over (B, V, S, S, C): each token attends to its group's tokens in every view.

    Attributes:
        groups: A square number g². With "cells", row r is in band ⌊r g / S⌋; with "strided", in
            band r mod g. Columns are banded alike, and a group is where two bands cross.
    """

    groups: int = 49
    grouping: Grouping = "cells"

    def mix(self, x: jax.Array) -> jax.Array:
        bands = _Bands(x.shape[2], math.isqrt(self.groups), self.grouping)
        queries, keys, values = self.project(x)
        grouped = bands.group(queries), bands.group(keys), bands.group(values)
        attended = multi_head(self.heads, *grouped, bands.mask(views=x.shape[1]))
        return bands.ungroup(attended) + self._signatures(values)

    def _signatures(self, values: jax.Array) -> jax.Array:
        """A depthwise 3×3 convolution within each view, which tells the views' tokens apart."""
        side, channels = values.shape[-2:]
        kernel = self.param("signature_kernel", nn.initializers.zeros, (3, 3, channels))
        total = self.param("signature_bias", nn.initializers.zeros, (channels,))
        padded = jnp.pad(values, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
        for row, column in itertools.product(range(3), repeat=2):
            total += padded[:, :, row : row + side, column : column + side] * kernel[row, column]
        return total.astype(values.dtype)


class _Bands:
    """Lays each band's rows side by side, padded to the widest, so that a reshape groups them."""

    def __init__(self, side: int, count: int, grouping: Grouping) -> None:
        rows = np.arange(side)
        band = rows * count // side if grouping == "cells" else rows % count
        self._count, self._width = count, -(-side // count)
        rank = np.tril(band[:, None] == band, -1).sum(axis=1)
        self._slots = band * self._width + rank
        self._rows = np.full(count * self._width, -1)
        self._rows[self._slots] = rows

    def group(self, x: jax.Array) -> jax.Array:
        """(B, V, S, S, C) to (B, groups, V × tokens of one view in a group, C)."""
        batch, views, *_, channels = x.shape
        x = _rearranged(x, self._rows).reshape(batch, views, *[self._count, self._width] * 2, -1)
        return x.transpose(0, 2, 4, 1, 3, 5, 6).reshape(batch, self._count**2, -1, channels)

    def ungroup(self, x: jax.Array) -> jax.Array:
        batch, channels, side = len(x), x.shape[-1], len(self._rows)
        x = x.reshape(batch, self._count, self._count, -1, self._width, self._width, channels)
        x = x.transpose(0, 3, 1, 4, 2, 5, 6).reshape(batch, -1, side, side, channels)
        return _rearranged(x, self._slots)

    def mask(self, views: int) -> np.ndarray | None:
        """(groups, 1, 1, keys) logits that hide the padding, if there is any."""
        real = (self._rows >= 0).reshape(self._count, self._width)
        if real.all():
            return None
        in_group = (real[:, None, :, None] & real[:, None]).reshape(self._count**2, 1, 1, -1)
        return np.where(np.tile(in_group, views), 0, MASKED).astype(np.float32)


def _rearranged(x: jax.Array, order: np.ndarray) -> jax.Array:
    """Takes the rows and the columns of (B, V, S, S, C) in that order."""
    return x if np.array_equal(order, np.arange(x.shape[2])) else x[:, :, order][:, :, :, order]
