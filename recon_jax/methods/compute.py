"""The settings that trade precision or time for speed or memory."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import pydantic

from recon_jax.settings import Settings

_WITHOUT_BFLOAT16 = ("5.", "6.", "7.")  # NVIDIA's compute capabilities, the T4's among them


class ComputeSettings(Settings, frozen=True):
    """What the papers' `config.model` sections share.

    Attributes:
        precision: Of the activations. Weights, statistics, positions and distances are float32.
        rematerialise: Computes parts again for the gradient, to save memory. None leaves the
            choice to the method.
    """

    precision: Literal["auto", "float32", "bfloat16"] = "float32"
    rematerialise: bool | None = None

    @property
    def dtype(self) -> jnp.dtype:
        return usual_dtype() if self.precision == "auto" else jnp.dtype(self.precision)


class DeviceSettings(Settings, frozen=True):
    """`config.devices`.

    Attributes:
        shard_parameters: Each device keeps only a share of the weights and the optimiser's state.
        fused_attention: In training, long attention runs in cuDNN where the GPU allows it.
        input_workers: Processes that make the batches. 0 uses threads, and None chooses.
    """

    shard_parameters: bool = False
    fused_attention: bool = True
    input_workers: Annotated[int, pydantic.Field(ge=0, le=256)] | None = None


def usual_dtype() -> jnp.dtype:
    """bfloat16 on an accelerator that has it, and otherwise float32."""
    device = jax.local_devices()[0]
    is_old = getattr(device, "compute_capability", "").startswith(_WITHOUT_BFLOAT16)
    return jnp.dtype("float32" if device.platform == "cpu" or is_old else "bfloat16")


def has_cudnn_attention() -> bool:
    device = jax.local_devices()[0]
    return device.device_kind.startswith("NVIDIA") and usual_dtype() == jnp.bfloat16
