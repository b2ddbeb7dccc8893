"""ResNets (He et al., 2016), with layers named as in timm's and torchvision's checkpoints."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np

from recon_jax.nn.layers import NORM_EPSILON, BatchNorm, Conv, evenly_padded, max_pool
from recon_jax.nn.products import patches, times

_FOLDED = "folded"


class ResNet(nn.Module):
    """(B, H, W, 3) standardised RGB to (B, T, C): the last stage's cells, or their average."""

    depths: tuple[int, ...] = (2, 2, 2, 2)
    width: int = 64
    bottleneck: bool = False
    averaged: bool = True

    @nn.compact
    def __call__(self, pictures: jax.Array, train: bool = False) -> jax.Array:
        x = max_pool(nn.relu(_normalised(self, "conv1", pictures, (self.width, 7, 2), train)))
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                name = f"layer{stage + 1}.{index}"
                x = _Block(self.width << stage, stride, self.bottleneck, name=name)(x, train)
        tokens = x.reshape(len(x), -1, x.shape[-1])
        return tokens.mean(axis=1, keepdims=True) if self.averaged else tokens


class ResNet18(ResNet):
    """512 channels."""


class ResNet50(ResNet):
    """2,048 channels."""

    depths: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True


class TinyResNet(ResNet):
    """128 channels: small enough to train from nothing on a laptop."""

    depths: tuple[int, ...] = (1, 1, 1)
    width: int = 32
    averaged: bool = False


class _Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.bottleneck:
            layers = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for number, layer in enumerate(layers, start=1):
            y = _normalised(self, f"conv{number}", y if number == 1 else nn.relu(y), layer, train)
        if x.shape != y.shape:
            x = _normalised(self, "downsample.0", x, (y.shape[-1], 1, self.stride), train)
        return nn.relu(x + y)


def with_folded_norms(variables: dict[str, Any]) -> dict[str, Any]:
    """For prediction, the variables of a network whose submodule `encoder` is a ResNet."""
    params, statistics = (dict(variables[kind]) for kind in ("params", "batch_stats"))
    encoder = _folded(params.pop("encoder"), statistics.pop("encoder"))
    return variables | {"params": params, "batch_stats": statistics, _FOLDED: {"encoder": encoder}}


def _folded(params: dict[str, Any], statistics: dict[str, Any], is_last: bool = False) -> dict:
    layers = {}
    for name, layer in params.items():
        if name.startswith("layer"):
            layers[name] = _folded(layer, statistics[name], name.startswith("layer4"))
        elif "kernel" in layer:
            norm = params[_norm_name(name)] | statistics[_norm_name(name)]
            gain = norm["scale"] / np.sqrt(norm["var"] + NORM_EPSILON)
            kernel = layer["kernel"] * gain
            # With the last stage's few cells, a CPU's time goes to rearranging each kernel, and
            # it does that faster from rows.
            if is_last and jax.default_backend() == "cpu":
                kernel = np.ascontiguousarray(kernel.reshape(-1, len(gain)).T)
            layers[name] = {"kernel": kernel, "bias": norm["bias"] - norm["mean"] * gain}
    return layers


def _normalised(
    parent: nn.Module, name: str, x: jax.Array, layer: tuple[int, int, int], train: bool
) -> jax.Array:
    """A convolution of that width, size and stride, and its batch norm."""
    if not parent.has_variable(_FOLDED, name):
        return BatchNorm(train, name=_norm_name(name))(Conv(*layer, name=name)(x))
    own: Any = parent.get_variable(_FOLDED, name)
    _, size, stride = layer
    kernel, bias = own["kernel"], own["bias"].astype(x.dtype)
    if kernel.ndim > 2:
        return evenly_padded(x, kernel, stride) + bias
    met = patches(x, size, stride, [(size // 2, size // 2)] * 2)
    return times(met, kernel.T) + bias


def _norm_name(convolution: str) -> str:
    return convolution.replace("conv", "bn").replace(".0", ".1")
