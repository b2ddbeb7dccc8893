"""The Point Transformer layer (Zhao et al., 2021): vector attention over neighbours."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from recon_jax.nn.layers import Linear, layer_norm, uniform
from recon_jax.nn.products import times

_WEIGHT_GROUPS = 8  # channels in a group share an attention weight, as in the original


class PointTransformer(nn.Module):
    """Gives each point Σⱼ softmaxⱼ(γ(qᵢ − kⱼ + δᵢⱼ)) ⊙ (vⱼ + δ′ᵢⱼ), plus a linear skip.

    δ and δ′ encode the offset between the points. γ's first layer is linear, so it is folded
    into q, k and δ, which are then narrow before they are gathered.
    """

    features: int

    @nn.compact
    def __call__(self, x: jax.Array, positions: jax.Array, neighbours: jax.Array) -> jax.Array:
        """(B, N, C) features, (B, N, 3) positions and (B, N, K) indices to (B, N, features)."""
        groups = _WEIGHT_GROUPS if self.features % _WEIGHT_GROUPS == 0 else self.features
        x = Linear(self.features, name="input")(x)
        y = nn.relu(layer_norm(x, "norm"))

        offsets = positions[:, :, None] - _gather(positions, neighbours)
        # Neighbours are close, so offsets are brought to unit size before they are encoded.
        offsets *= jax.lax.rsqrt((offsets**2).mean(axis=(1, 2, 3), keepdims=True) + 1e-8)
        geometry = nn.relu(Linear(groups, name="offset")(offsets))
        # Gathering stays in float32, since its gradient is a long sum.
        keys = Linear(groups, use_bias=False, name="key")(y).astype(jnp.float32)
        relation = (
            Linear(groups, name="query")(y)[:, :, None]
            - _gather(keys, neighbours)
            + Linear(groups, use_bias=False, name="offset_key")(geometry)
        )
        scores = Linear(groups, use_bias=False, name="score")(nn.relu(relation))
        weights = nn.softmax(scores, axis=2)

        values = Linear(self.features, name="value")(y).astype(jnp.float32)
        offset_value = self.param("offset_value", uniform(groups**-0.5), (groups, self.features))
        mixed = _mix(weights, values, geometry, offset_value, neighbours)
        return x + Linear(self.features, name="output")(mixed.astype(x.dtype))


def _mix(
    weights: jax.Array,
    values: jax.Array,
    geometry: jax.Array,
    offset_value: jax.Array,
    neighbours: jax.Array,
) -> jax.Array:
    """Σⱼ wⱼ ⊙ (vⱼ + δ′ⱼ), one neighbour at a time, so that no (B, N, K, C) array ever exists."""
    groups, features = offset_value.shape
    group_to_channels = np.tile(np.eye(groups, dtype=np.float32), features // groups)

    @jax.checkpoint
    def term(weight: jax.Array, geometry: jax.Array, neighbour: jax.Array) -> jax.Array:
        value = _gather(values, neighbour) + times(geometry, offset_value)
        return value * times(weight, group_to_channels)

    each = [jnp.moveaxis(array, 2, 0) for array in (weights, geometry, neighbours)]
    return jax.lax.scan(lambda total, x: (total + term(*x), None), jnp.zeros_like(values), each)[0]


@jax.vmap
def _gather(rows: jax.Array, indices: jax.Array) -> jax.Array:
    return rows.at[indices].get(mode="promise_in_bounds")
