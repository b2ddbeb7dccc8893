"""Draws a module's starting variables."""

from typing import Any

import flax.linen as nn
import jax


def initialise(module: nn.Module, seed: int, *inputs: Any, **known: Any) -> dict[str, Any]:
    """Returns `module`'s variables: the `known` collections, and the rest drawn from `seed`."""

    def draw(key: jax.Array) -> Any:
        missing = nn.DenyList(tuple(known))
        return module.apply(known, *inputs, rngs={"params": key}, mutable=missing)[1]

    # This generator compiles several times faster than the default for hundreds of parameters.
    return jax.jit(draw)(jax.random.key(seed, impl="unsafe_rbg")) | known
