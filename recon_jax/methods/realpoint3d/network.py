"""RealPoint3D's network and its baselines', in the parts that prediction runs apart."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from recon_jax.methods.realpoint3d.generators import PSGN, Dense, Generator
from recon_jax.methods.realpoint3d.image_branches import Convolutions, ImageFeatures, TokenMaps
from recon_jax.methods.realpoint3d.settings import OWN, RealPoint3DSettings
from recon_jax.nn.pointnet import PointNet2
from recon_jax.nn.rematerialising import call

_PSGN_DEPTHS = (2, 3, 3, 3, 4)
_MOST_JITTER = 5  # standard deviations


class Network(nn.Module):
    """Each method trains if it is given a key.

    Attributes:
        encoder: A trained one that makes tokens of the pictures, unless they are tokens already
            or the network has its own convolutions.
    """

    settings: RealPoint3DSettings
    encoder: nn.Module | None = None

    def setup(self) -> None:
        m, b = self.settings.model, self.settings.branch
        self.image = _image_branch(self.settings)
        self.generator = PSGN(m) if m.variant == "psgn" else Generator(m)
        radii = (b.radii,) * 2 if b.grouping == "multi" else tuple((r,) for r in b.radii)
        self.branch = PointNet2(
            b.centres, radii, b.neighbours, b.width, m.dtype, bool(m.rematerialise)
        )
        self.branch_fusion = Dense(m.fusion_width, use_bias=False)

    def __call__(
        self, pictures: jax.Array, retrieved: jax.Array | None, key: jax.Array | None = None
    ) -> jax.Array:
        """(B, V, ...) pictures or tokens, and any (B, P, 3) shapes, to (B, N, 3) points."""
        image_key, shape_key = (None, None) if key is None else jax.random.split(key)
        shape = None if retrieved is None else self.encode_shapes(retrieved, shape_key)
        return self.generate(merge_views(self.encode_views(pictures, image_key)), shape)

    def encode_views(self, pictures: jax.Array, key: jax.Array | None = None) -> ImageFeatures:
        m = self.settings.model
        x = pictures.reshape(-1, *pictures.shape[2:]).astype(m.dtype)
        if self.encoder is not None:
            again = bool(m.rematerialise)
            x = call(self.encoder, x, again=again, train=key is not None).astype(x.dtype)
        by_view = pictures.shape[:2]
        return jax.tree.map(lambda y: y.reshape(*by_view, *y.shape[1:]), self.image(x, key))

    def encode_shapes(self, retrieved: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """To (B, fusion_width): all that the prediction needs of a shape."""
        b = self.settings.branch
        longest = jnp.ptp(retrieved, axis=1, keepdims=True).max(axis=2, keepdims=True)
        points = retrieved[:, : b.points] / longest
        if key is not None:
            noise = jax.random.normal(key, points.shape).clip(-_MOST_JITTER, _MOST_JITTER)
            points += b.jitter * noise
        return self.branch_fusion(self.branch(points, key is not None))

    def generate(self, image: ImageFeatures, shape: jax.Array | None) -> jax.Array:
        return self.generator(image, shape)


def merge_views(views: ImageFeatures) -> ImageFeatures:
    """The paper takes one view. Several are averaged."""
    return jax.tree.map(lambda x: x.mean(axis=1), views)


def _image_branch(settings: RealPoint3DSettings) -> nn.Module:
    m, is_psgn = settings.model, settings.model.variant == "psgn"
    if settings.encoder.name != OWN:
        width, scales = (4 * m.psgn_width, (1, 2, 4)) if is_psgn else (m.channels, (1,))
        return TokenMaps(m.token_width, width, scales, m.token_dropout)
    if not is_psgn:
        c = m.channels
        return Convolutions(((c // 2, 3, 1), (c // 2, 3, 2), *[(c, 3, 2)] * 3), skips=(3,))
    layers = [
        (m.psgn_width << group, 3, 2 if group and not number else 1)
        for group, depth in enumerate(_PSGN_DEPTHS)
        for number in range(depth)
    ]
    return Convolutions((*layers, (16 * m.psgn_width, 5, 2)), skips=(15, 14, 10))
