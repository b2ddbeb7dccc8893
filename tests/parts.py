"""A user's own parts. Being tiny, they also keep the tests' compilation short."""

import flax.linen as nn

from recon_jax.nn.swin import Swin


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, pictures, train):
        x = nn.Conv(8, (8, 8), 8, use_bias=False)(pictures)
        x = nn.relu(nn.BatchNorm(not train, momentum=0.9)(x))
        return x.reshape(len(x), -1, 8)


class Deformer(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x, positions, neighbours):
        return nn.Dense(self.features)(x)


class CutSwin(Swin):
    width: int = 8
    depths: tuple[int, ...] = (1, 1)
    window: int = 2
    cut: bool = True
