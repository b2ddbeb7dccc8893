"""Turn pictures of an object into its 3D shape, and train the models that do it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recon_jax import ops
    from recon_jax.inference.model import load

__all__ = ["load", "ops"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `recon_jax.ops` needs JAX alone and `--help` not even that."""
    import importlib

    if name == "load":
        return importlib.import_module("recon_jax.inference.model").load
    if name == "ops":
        return importlib.import_module("recon_jax.ops")
    raise AttributeError(f"module 'recon_jax' has no attribute '{name}'")
