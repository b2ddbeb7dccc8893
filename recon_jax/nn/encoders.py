"""Chooses an image encoder from the config.

An encoder is a Flax module called as `encoder(pictures, train)`. It maps (B, S, S, 3) RGB,
standardised with ImageNet's statistics, to (B, T, C) tokens.
"""

from typing import Any

import flax.linen as nn
import jax
import numpy as np

from recon_jax.nn.initialise import initialise
from recon_jax.nn.pretrained import load_pretrained
from recon_jax.settings import Settings, named_class

_BUILT_IN = {
    "tiny_resnet": "recon_jax.nn.resnet:TinyResNet",
    "resnet18": "recon_jax.nn.resnet:ResNet18",
    "resnet50": "recon_jax.nn.resnet:ResNet50",
    "dinov2_small": "recon_jax.nn.dinov2:DinoV2Small",
}


class EncoderSettings(Settings, frozen=True):
    """`config.encoder`."""

    name: str
    weights: str
    frozen: bool

    def module(self) -> nn.Module:
        return named_class("encoder.name", self.name, _BUILT_IN, nn.Module)()

    def starting_variables(self, picture_size: int, seed: int) -> dict[str, Any]:
        """The published weights, or random ones if none are named."""
        module, blank = self.module(), np.zeros((1, picture_size, picture_size, 3), np.float32)
        if not self.weights:
            return initialise(module, seed, blank, False)
        wanted = jax.eval_shape(lambda: module.init(jax.random.key(0), blank, False))
        return load_pretrained(self.weights, wanted)
