"""Histograms of oriented gradients (Dalal and Triggs, 2005): an encoder that has no weights."""

import flax.linen as nn
import jax
import jax.numpy as jnp

_GRID, _ORIENTATIONS = 8, 8


class GradientHistograms(nn.Module):
    """(B, S, S, 3) to (B, 64, 8): how strongly edges run each way in each cell of an 8×8 grid."""

    def __call__(self, pictures: jax.Array, train: bool = False) -> jax.Array:
        down, right = jnp.gradient(pictures, axis=(1, 2))
        # Doubling the angle makes an edge the same whichever side is the darker.
        cosine, sine = (right**2 - down**2).sum(-1), (2 * right * down).sum(-1)
        energy = jnp.hypot(cosine, sine)[..., None] + 1e-9
        angles = jnp.linspace(0, 2 * jnp.pi, _ORIENTATIONS, endpoint=False)
        agreement = (
            cosine[..., None] * jnp.cos(angles) + sine[..., None] * jnp.sin(angles)
        ) / energy
        votes = jnp.sqrt(energy) * nn.relu(agreement) ** 4
        cells = jax.image.resize(votes, (len(votes), _GRID, _GRID, _ORIENTATIONS), "bilinear")
        roots = jnp.sqrt(cells.reshape(len(votes), -1, _ORIENTATIONS))
        return roots - roots.mean(axis=-1, keepdims=True)
