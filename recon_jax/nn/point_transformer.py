"""The Point Transformer layer (Zhao et al., 2021): vector attention over each point's neighbours."""

import flax.linen as nn
import jax

from recon_jax.nn.layers import LayerNorm, Linear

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
        gather = jax.vmap(lambda rows, indices: rows.at[indices].get(mode="promise_in_bounds"))
        groups = _WEIGHT_GROUPS if self.features % _WEIGHT_GROUPS == 0 else self.features
        x = Linear(self.features, name="input")(x)
        y = nn.relu(LayerNorm(name="norm")(x))

        offsets = positions[:, :, None] - gather(positions, neighbours)
        # Neighbours are close, so offsets are brought to unit size before they are encoded.
        offsets *= jax.lax.rsqrt((offsets**2).mean(axis=(1, 2, 3), keepdims=True) + 1e-8)
        geometry = nn.relu(Linear(groups, name="offset")(offsets))
        relation = (
            Linear(groups, name="query")(y)[:, :, None]
            - gather(Linear(groups, use_bias=False, name="key")(y), neighbours)
            + Linear(groups, use_bias=False, name="offset_key")(geometry)
        )
        scores = Linear(groups, use_bias=False, name="score")(nn.relu(relation))
        weights = nn.softmax(scores, axis=2)

        values = gather(Linear(self.features, name="value")(y), neighbours)
        values += Linear(self.features, use_bias=False, name="offset_value")(geometry)
        mixed = (values.reshape(*weights.shape[:3], -1, groups) * weights[..., None, :]).sum(axis=2)
        return x + Linear(self.features, name="output")(mixed.reshape(x.shape))
