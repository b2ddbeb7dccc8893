"""Loads published PyTorch safetensors into a Flax module whose layers have the same names."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from flax import traverse_util

from data_prep.errors import UserError

_FILE = "model.safetensors"
_PYTORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}
_KERNEL_AXES = {2: (1, 0), 4: (2, 3, 1, 0)}


def load_pretrained(
    source: str, wanted: dict[str, Any], section: str = "encoder"
) -> dict[str, Any]:
    """Fills every variable of a module from a checkpoint.

    Args:
        source: A safetensors file, a folder that holds `model.safetensors`, or a Hugging Face
            repository.
        wanted: The module's variables; only their shapes are read.
        section: Of the config, for messages.
    """
    path = _find(source, section)
    try:
        checkpoint = safetensors.safe_open(path, "numpy")
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is not a readable safetensors file ({error})") from error
    names = set(checkpoint.keys())

    def read(place: tuple[Any, ...], expected: Any) -> np.ndarray:
        _, *layers, leaf = place
        name = ".".join([*layers, _PYTORCH_NAMES.get(leaf, leaf)])
        value = checkpoint.get_tensor(name) if name in names else None
        if value is not None and leaf == "kernel":
            value = value.transpose(_KERNEL_AXES.get(value.ndim))
        if value is None or value.shape != expected.shape:
            raise UserError(
                f"{source} has no '{name}' that fits config.{section}.name; "
                f"give config.{section}.weights for that encoder"
            )
        return np.ascontiguousarray(value, np.float32)

    return dict(traverse_util.path_aware_map(read, wanted))


def _find(source: str, section: str) -> Path:
    if (local := Path(source).expanduser()).exists():
        return local / _FILE if local.is_dir() else local
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(source, _FILE))
    except Exception as error:  # its HTTP client's errors share no base with its own
        raise UserError(
            f"config.{section}.weights is '{source}', which is not on disk and cannot be fetched "
            f"from Hugging Face ({type(error).__name__}); give a folder that holds {_FILE}"
        ) from error
