"""A whole method of your own, with its config: an MLP from the views' mean code to points.

PYTHONPATH=examples recon-jax train --config=examples/own_method.py --workdir=runs/mlp
"""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from recon_jax import ops
from recon_jax.methods.base import (
    Batch,
    Loss,
    Method,
    Prediction,
    Results,
    RunSettings,
    TrainStage,
    Variables,
)
from recon_jax.methods.recipe import Recipe
from recon_jax.nn.encoders import graft_encoder

PRESETS = ("default",)


def get_config(preset: str = "default") -> ConfigDict:
    data = {"labelled_fraction": 1.0, "label_seed": 0, "procedural_objects": 800}
    data |= {"truth_points": 512, "validation_pictures": 80, "cached_pictures": 8000}
    train = {"steps": 600, "batch_size": 16, "weight_decay": 0.01, "checkpoints": 3}
    train |= {"learning_rate": 1e-3, "final_learning_rate": 1e-5}
    return ConfigDict(
        {
            "method": "own_method:PointMLP",
            "seed": 0,
            "data": data,
            "pictures": {"size": 48, "framing": "object", "crop_jitter": False},
            "encoder": {"name": "own_encoder:PatchEncoder", "weights": "", "frozen": False},
            "width": 256,
            "train": train,
        }
    )


class PointMLPSettings(RunSettings, frozen=True):
    """The sections of every config, and this method's own. A stage's has the stage's name."""

    width: int
    train: Recipe


class Network(nn.Module):
    """`encoder` is None if it is frozen, and the pictures then arrive as its tokens."""

    width: int
    encoder: nn.Module | None

    @nn.compact
    def __call__(self, pictures: jax.Array, train: bool = False) -> jax.Array:
        views = pictures.reshape(-1, *pictures.shape[2:])
        tokens = self.encoder(views, train) if self.encoder else views
        codes = nn.Dense(self.width)(tokens.reshape(*pictures.shape[:2], -1))
        hidden = nn.gelu(nn.LayerNorm()(codes.mean(axis=1)))
        return 0.2 * nn.Dense(2048 * 3)(hidden).reshape(-1, 2048, 3)


class PointMLP(Method):
    settings_type = PointMLPSettings
    settings: PointMLPSettings
    takes_category = False

    def __init__(self, settings: PointMLPSettings, categories: tuple[str, ...]) -> None:
        super().__init__(settings, categories)
        encoder = None if settings.encoder.frozen else settings.encoder.module()
        self.network = Network(settings.width, encoder)

    def stages(self) -> list[TrainStage]:
        return [TrainStage("train", self.settings.train, self.start, self.loss)]

    def start(self, done: Results) -> Variables:
        s = self.settings
        tokens = np.zeros((1, 1, *s.encoder.token_shape(s.pictures.size)), np.float32)
        head = dict(self.network.clone(encoder=None).init(jax.random.key(s.seed), tokens))
        return head if s.encoder.frozen else graft_encoder(head, done["encoder"])

    def loss(self, variables: Variables, batch: Batch, key: jax.Array) -> Loss:
        points: Any
        points, updates = self.network.apply(
            variables, batch["pictures"], True, mutable="batch_stats"
        )
        return Loss(ops.chamfer_distance(points, batch["points"]).mean(), {}, dict(updates))

    def predict(self, variables: Variables, merged: jax.Array, category: jax.Array) -> Prediction:
        points: Any = self.network.apply(variables, merged)
        return Prediction(points)
