"""ResNets (He et al., 2016), with layers named as in timm's and torchvision's checkpoints."""

import flax.linen as nn
import jax

from recon_jax.nn.layers import BatchNorm, Conv, max_pool


class ResNet(nn.Module):
    """(B, H, W, 3) standardised RGB to (B, T, C): the last stage's cells, or their average."""

    depths: tuple[int, ...] = (2, 2, 2, 2)
    width: int = 64
    bottleneck: bool = False
    averaged: bool = True

    @nn.compact
    def __call__(self, pictures: jax.Array, train: bool = False) -> jax.Array:
        x = Conv(self.width, 7, 2, name="conv1")(pictures)
        x = max_pool(nn.relu(BatchNorm(train, name="bn1")(x)))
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
            y = Conv(*layer, name=f"conv{number}")(y if number == 1 else nn.relu(y))
            y = BatchNorm(train, name=f"bn{number}")(y)
        if x.shape != y.shape:
            x = Conv(y.shape[-1], 1, self.stride, name="downsample.0")(x)
            x = BatchNorm(train, name="downsample.1")(x)
        return nn.relu(x + y)
