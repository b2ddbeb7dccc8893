"""RealPoint3D's stages and loss."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from recon_jax import ops
from recon_jax.methods.base import (
    RETRIEVAL,
    Batch,
    IndexStage,
    Loss,
    Method,
    Prediction,
    Results,
    Stage,
    TrainStage,
    Variables,
)
from recon_jax.methods.realpoint3d.network import Network, merge_views
from recon_jax.methods.realpoint3d.settings import OWN, RealPoint3DSettings
from recon_jax.nn.encoders import graft_encoder
from recon_jax.nn.initialise import initialise

_UNIT = 1e-3  # of the paper's Chamfer
# The release's weights of a kernel's sum of squares, beside a Chamfer in that unit.
_FUSION_PENALTY, _OTHER_PENALTY = 5e-8, 5e-10


class RealPoint3D(Method):
    """Indexes the training shapes, then trains with the squared Chamfer distance."""

    settings_type = RealPoint3DSettings
    settings: RealPoint3DSettings

    def __init__(self, settings: RealPoint3DSettings, categories: tuple[str, ...]) -> None:
        super().__init__(settings, categories)
        self.retrieval = settings.retrieval if settings.retrieves else None
        self.takes_category = settings.retrieves  # it narrows the search
        self._has_network = settings.model.variant != "retrieval"
        encoder = settings.encoder
        is_trained = encoder.name != OWN and not encoder.frozen
        self.network = Network(settings, encoder.module() if is_trained else None)

    def stages(self) -> list[Stage]:
        index: list[Stage] = [IndexStage("index", self.settings.model.points)]
        train: list[Stage] = [TrainStage("train", self.settings.train, self.new_network, self.loss)]
        return index * self.settings.retrieves + train * self._has_network

    def starting_encoder(self) -> Variables:
        s = self.settings
        variables = {} if s.encoder.name == OWN else super().starting_encoder()
        if self._has_network:  # sizes that do not fit fail here, before anything is written
            jax.eval_shape(self._new_layers)
        if self.retrieval:
            variables |= {RETRIEVAL: self.retrieval.starting_variables(s.seed)}
        return variables

    def new_network(self, done: Results) -> Variables:
        """Random weights, around those of any encoder that it trains."""
        encoder = {kind: each for kind, each in done["encoder"].items() if kind != RETRIEVAL}
        return graft_encoder(self._new_layers(), {} if self.network.encoder is None else encoder)

    def _new_layers(self) -> Variables:
        s, side = self.settings, self.settings.pictures.size
        view = (side, side, 3) if s.encoder.name == OWN else s.encoder.token_shape(side)
        retrieved = np.ones((1, s.model.points, 3), np.float32) if s.retrieves else None
        pictures = np.zeros((1, 1, *view), np.float32)
        return initialise(self.network.clone(encoder=None), s.seed, pictures, retrieved)

    def loss(self, variables: Variables, batch: Batch, key: jax.Array) -> Loss:
        """Eq. 2 with means for sums, in units of 1e-3."""
        m = self.settings.model
        points: Any
        points, updates = self.network.apply(
            variables, batch["pictures"], batch.get("retrieved"), key, mutable="batch_stats"
        )
        distances = ops.chamfer_distance(
            batch["points"], points, squared=True, reverse_weight=m.reverse_weight
        )
        chamfer = distances.mean() / _UNIT
        total = chamfer + m.penalty * _penalty(variables["params"]) if m.penalty else chamfer
        return Loss(total, {"squared_chamfer": chamfer}, dict(updates))

    def encode_views(self, variables: Variables, pictures: jax.Array) -> Any:
        if not self._has_network:
            return ()
        return self.network.apply(variables, pictures, method="encode_views")

    def merge_views(self, variables: Variables, views: Any) -> Any:
        return merge_views(views)

    def encode_shapes(self, variables: Variables, retrieved: jax.Array) -> Any:
        if not self._has_network:
            return retrieved
        return self.network.apply(variables, retrieved, method="encode_shapes")

    def predict(self, variables: Variables, merged: Any, category: jax.Array) -> Prediction:
        image, shape = merged if self.retrieval else (merged, None)
        if not self._has_network:
            return Prediction(shape)
        points: Any = self.network.apply(variables, image, shape, method="generate")
        return Prediction(points)

    def protocol(self) -> dict[str, Any]:
        model = self.settings.model
        return {"variant": model.variant, "predicted_points": model.points}


def _penalty(params: Variables) -> jax.Array:
    total = jnp.float32(0)
    for (part, *layers, name), value in traverse_util.flatten_dict(params).items():
        if name == "kernel" and part != "branch":
            is_fusion = any("fusion" in layer for layer in (part, *layers))
            total += (_FUSION_PENALTY if is_fusion else _OTHER_PENALTY) * jnp.vdot(value, value)
    return total
