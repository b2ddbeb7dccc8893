"""`jax.jit` for whole steps, with the compiler set for speed."""

import ctypes
import platform
from collections.abc import Callable
from typing import Any

import jax


def fast_jit(function: Callable[..., Any], **options: Any) -> Any:
    """JAX takes compiler options at the outermost jit only, so the result cannot be nested."""
    # XLA stops at 256-bit vectors by default, even on processors that have wider ones.
    wide = {"xla_cpu_prefer_vector_width": 512} if jax.default_backend() == "cpu" else None
    return jax.jit(function, compiler_options=wide, **options)


def release_compiler_memory() -> None:
    """glibc holds on to what the compiler has freed, which for a large step is most of a GiB."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
