"""Turns (..., S, S, 4) uint8 RGBA into a model's (..., S, S, 3) input, on the device."""

import dataclasses
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from recon_jax.data.settings import Augmentation

PLAIN_BACKGROUND = 240 / 255
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# The principal components of ImageNet's colours, as columns, each times its eigenvalue.
_LIGHTING = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]], np.float32
) * np.array([0.2175, 0.0188, 0.0045], np.float32)


def plain(pixels: ArrayLike) -> jax.Array:
    """The object on light grey, as in evaluation and prediction."""
    return _standardise(composite(pixels, PLAIN_BACKGROUND))


def weak(key: jax.Array, pixels: jax.Array) -> jax.Array:
    """`plain`, with a slight change of lighting for each picture."""
    return _standardise(composite(pixels, PLAIN_BACKGROUND) + _lighting(key, pixels.shape[:-3]))


def on_random_background(key: jax.Array, pixels: jax.Array) -> jax.Array:
    """All (B, V, S, S, 4) views of an object on one near-white colour."""
    return _standardise(
        composite(pixels, _pale(jax.random.uniform(key, (len(pixels), 1, 1, 1, 3))))
    )


def strong(key: jax.Array, pixels: jax.Array) -> jax.Array:
    """For each picture: a background, colour jitter, lighting, a mirror and a channel shuffle."""

    def one_picture(key: jax.Array, pixels: jax.Array) -> jax.Array:
        uniform_key, lighting_key = jax.random.split(key)
        background, factors, order, (mirror, _, _) = jax.random.uniform(uniform_key, (4, 3))
        pixels = jnp.where(mirror < 0.5, pixels[:, ::-1], pixels)
        rgb = jitter_colour(composite(pixels, _pale(background)), 0.6 + 0.8 * factors)
        return _standardise((rgb + _lighting(lighting_key, ()))[..., order.argsort()])

    flat = pixels.reshape(-1, *pixels.shape[-3:])
    return jax.vmap(one_picture)(jax.random.split(key, len(flat)), flat).reshape(
        *pixels.shape[:-1], 3
    )


def composite(pixels: ArrayLike, background: ArrayLike) -> jax.Array:
    """(..., 4) uint8 RGBA over a colour, to (..., 3) RGB from 0 to 1."""
    rgba = jnp.asarray(pixels, jnp.float32) / 255
    return rgba[..., :3] * rgba[..., 3:] + background * (1 - rgba[..., 3:])


def jitter_colour(rgb: jax.Array, factors: jax.Array) -> jax.Array:
    """Scales the brightness, contrast and saturation of (S, S, 3) by three factors.

    Without clipping the three commute, so there is no order to shuffle.
    """
    brightness, contrast, saturation = factors
    grey = (rgb * _LUMA).sum(axis=-1, keepdims=True)
    saturated = grey + saturation * (rgb - grey)
    return brightness * (grey.mean() + contrast * (saturated - grey.mean()))


def _pale(uniform: jax.Array) -> jax.Array:
    return (225 + 30 * uniform) / 255


def _lighting(key: jax.Array, batch: tuple[int, ...]) -> jax.Array:
    return 0.1 * jax.random.normal(key, (*batch, 1, 1, 3)) @ _LIGHTING.T


def _standardise(rgb: jax.Array) -> jax.Array:
    return (rgb - IMAGENET_MEAN) / IMAGENET_STD


class Augmenter(Protocol):
    """Makes a model's (B, V, ...) inputs from a batch's `pictures`, inside the training step."""

    def plain(self, pictures: jax.Array) -> jax.Array:
        """Without augmentation."""
        ...

    def labelled(self, key: jax.Array, pictures: jax.Array) -> jax.Array: ...

    def unlabelled(self, key: jax.Array, pictures: jax.Array) -> tuple[jax.Array, jax.Array]:
        """One weak version, and two strong ones stacked on a new first axis."""
        ...


@dataclasses.dataclass(frozen=True)
class PixelAugmenter:
    """For (B, V, S, S, 4) pixels."""

    augmentation: Augmentation = "strong"

    def plain(self, pictures: jax.Array) -> jax.Array:
        return plain(pictures)

    def labelled(self, key: jax.Array, pictures: jax.Array) -> jax.Array:
        return (strong if self.augmentation == "strong" else on_random_background)(key, pictures)

    def unlabelled(self, key: jax.Array, pictures: jax.Array) -> tuple[jax.Array, jax.Array]:
        weak_key, *strong_keys = jax.random.split(key, 3)
        return weak(weak_key, pictures), jnp.stack([strong(k, pictures) for k in strong_keys])


@dataclasses.dataclass(frozen=True)
class VariantPicker:
    """For (B, V, 3, T, C) cached tokens of each picture's plain and two strong variants."""

    augmentation: Augmentation = "strong"

    def plain(self, pictures: jax.Array) -> jax.Array:
        return pictures[:, :, 0].astype(jnp.float32)

    def labelled(self, key: jax.Array, pictures: jax.Array) -> jax.Array:
        variants = pictures.shape[2] if self.augmentation == "strong" else 1
        variant = jax.random.randint(key, (*pictures.shape[:2], 1, 1, 1), 0, variants)
        return jnp.take_along_axis(pictures, variant, axis=2)[:, :, 0].astype(jnp.float32)

    def unlabelled(self, key: jax.Array, pictures: jax.Array) -> tuple[jax.Array, jax.Array]:
        variants = jnp.moveaxis(pictures.astype(jnp.float32), 2, 0)
        return variants[0], variants[1:]
