"""VGG-16 (Simonyan and Zisserman, 2015), with layers named as in timm's checkpoint."""

import itertools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from data_prep.errors import UserError
from recon_jax.nn.planes import convolve
from recon_jax.nn.products import times
from recon_jax.nn.winograd import convolve_transformed, transformed_kernel

_SIDE = 224
_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
_TRANSFORMED = "transformed"


class VGG16(nn.Module):
    """(B, 224, 224, 3) standardised RGB to (B, 1, 4096): the second dense layer, after its ReLU."""

    @nn.compact
    def __call__(self, pictures: jax.Array, train: bool = False) -> jax.Array:
        if pictures.shape[1] != _SIDE:
            raise UserError(f"config.pictures.size is {pictures.shape[1]}; VGG-16 needs {_SIDE}")
        x, place = pictures, 0  # the checkpoint also counts ReLUs and pools
        for width, depth in _STAGES:
            for _ in range(depth):
                x, place = _Layer(width, 3, name=f"features.{place}")(x), place + 2
            corners = (x[:, i::2, j::2] for i, j in itertools.product(range(2), repeat=2))
            x, place = jnp.stack(list(corners)).max(axis=0), place + 1
        x = _Layer(4096, 7, name="pre_logits.fc1")(x)
        return _Layer(4096, 1, name="pre_logits.fc2")(x)[:, 0]

    @staticmethod
    def frozen_variables(variables: dict[str, Any]) -> dict[str, Any]:
        """On a CPU, adds the kernels in the form that halves all but the first stage's time."""
        if jax.default_backend() != "cpu":
            return variables
        kernels = {
            name: {"kernel": transformed_kernel(layer["kernel"])}
            for name, layer in variables["params"].items()
            if name.startswith("features.") and layer["kernel"].shape[-1] > _STAGES[0][0]
        }
        return variables | {_TRANSFORMED: kernels}


class _Layer(nn.Module):
    """A convolution and ReLU. A kernel as large as its input is a dense layer."""

    features: int
    size: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        if self.size == x.shape[1]:
            x = times(x.reshape(len(x), 1, 1, -1), kernel.reshape(-1, self.features))
        elif self.has_variable(_TRANSFORMED, "kernel"):
            x = convolve_transformed(x, self.get_variable(_TRANSFORMED, "kernel"))
        else:
            x = convolve(x, kernel, 1)
        return nn.relu(
            x + self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        )
