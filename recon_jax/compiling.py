"""`jax.jit` for whole steps, with the compiler set for speed."""

from collections.abc import Callable
from typing import Any

import jax


def fast_jit(function: Callable[..., Any], **options: Any) -> Any:
    """JAX takes compiler options at the outermost jit only, so the result cannot be nested."""
    # XLA stops at 256-bit vectors by default, even on processors that have wider ones.
    wide = {"xla_cpu_prefer_vector_width": 512} if jax.default_backend() == "cpu" else None
    return jax.jit(function, compiler_options=wide, **options)
