"""Trades a second forward pass through a part of a network for its activations' memory."""

from typing import Any

import flax.linen as nn
import jax


def call(part: nn.Module, *arrays: jax.Array | None, again: bool, train: bool | None = None) -> Any:
    """`part(*arrays, train)`. With `again`, the gradient keeps only `arrays`."""

    def apply(part: nn.Module, *arrays: jax.Array | None) -> Any:
        return part(*arrays) if train is None else part(*arrays, train)

    return (nn.remat(apply) if again else apply)(part, *arrays)
