"""The point autoencoder in whose latent space shapes are clustered."""

import flax.linen as nn
import jax

from recon_jax.methods.ssmp.settings import POINTS
from recon_jax.nn.layers import LayerNorm, Linear


class PointAutoencoder(nn.Module):
    """A PointNet encoder and a dense decoder."""

    latent_width: int
    sheets: int

    def __call__(self, points: jax.Array) -> jax.Array:
        return self.decode(self.encode(points))

    def setup(self) -> None:
        width = self.latent_width
        self.per_point = nn.Sequential([Linear(width // 2 or 1), nn.relu, Linear(width)])
        self.norm = LayerNorm()
        self.decoder = nn.Sequential([Linear(2 * width), nn.relu, Linear(2 * width), nn.relu])
        self.coordinates = Linear(3 * POINTS)

    def encode(self, points: jax.Array) -> jax.Array:
        """(B, M, 3) to (B, latent_width)."""
        # Shapes have a diagonal of 1; the factor gives the first layer inputs of unit size.
        return self.norm(self.per_point(6 * points).max(axis=1))

    def decode(self, latents: jax.Array) -> jax.Array:
        """(B, latent_width) to (B, sheets, 2048 / sheets, 3)."""
        coordinates = self.coordinates(self.decoder(latents))
        return coordinates.reshape(len(latents), self.sheets, -1, 3) / 3
