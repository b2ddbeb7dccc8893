"""Swin (Liu et al., 2021), with layers named as in its Hugging Face checkpoints."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from data_prep.errors import UserError
from recon_jax import ops
from recon_jax.nn.layers import Linear, gelu, layer_norm, uniform
from recon_jax.nn.products import times
from recon_jax.nn.windows import from_windows, shift_mask, to_windows

_PATCH, _HEAD_WIDTH = 4, 32


def feed_forward(x: jax.Array, expansion: int = 4) -> jax.Array:
    """A pre-norm residual MLP, whose layers join the calling module."""
    hidden = Linear(expansion * x.shape[-1], name="intermediate.dense")
    return x + Linear(x.shape[-1], name="output.dense")(
        gelu(hidden(layer_norm(x, "layernorm_after")))
    )


class Block(nn.Module):
    """A pre-norm transformer block over (..., C). A subclass says which tokens meet."""

    heads: int
    expansion: int = 4

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        mixed = self.mix(layer_norm(x, "layernorm_before"))
        x += Linear(x.shape[-1], name="attention.output.dense")(mixed)
        return feed_forward(x, self.expansion)

    def mix(self, x: jax.Array) -> jax.Array:
        """Attention, from and to (..., C)."""
        raise NotImplementedError

    def project(self, x: jax.Array) -> list[jax.Array]:
        """The (..., C) queries, keys and values."""
        roles = ("query", "key", "value")
        return [Linear(x.shape[-1], name=f"attention.self.{role}")(x) for role in roles]


class SwinBlock(Block):
    """Attention within the windows of a square or cubic (B, *grid, C) grid.

    Attributes:
        shifted: Moves the windows by half their side, unless one covers the whole grid.
    """

    window: int = 7
    shifted: bool = False

    def mix(self, x: jax.Array) -> jax.Array:
        side, axes = x.shape[1], tuple(range(1, x.ndim - 1))
        size = min(self.window, side)
        shift, spare = size // 2 * (self.shifted and side > size), -side % size
        bias = self._relative_bias(size, len(axes))
        if shift or spare:
            bias += shift_mask(side, len(axes), size, shift)[:, None]
        x = jnp.roll(jnp.pad(x, [(0, 0), *[(0, spare)] * len(axes), (0, 0)]), -shift, axes)
        queries, keys, values = self.project(to_windows(x, size))
        attended = multi_head(self.heads, queries, keys, values, bias)
        x = jnp.roll(from_windows(attended, x.shape[1:-1], size), shift, axes)
        return x[:, *[slice(side)] * len(axes)]

    def _relative_bias(self, size: int, axes: int) -> jax.Array:
        """(heads, sizeⁿ, sizeⁿ), looked up by the query's offset from the key."""
        span = 2 * self.window - 1
        name, shape = "attention.self.relative_position_bias_table", (span**axes, self.heads)
        bias = self.param(name, nn.initializers.normal(0.02), shape).T.reshape(-1, *[span] * axes)
        # A one-hot product for each axis: a gather's gradient would be a slow, unordered scatter.
        offsets = np.subtract.outer(np.arange(size), np.arange(size)) + self.window - 1
        lookup = np.eye(span, dtype=np.float32)[offsets]
        for _ in range(axes):
            bias = jnp.tensordot(bias, lookup, (1, 2), precision="highest")
        queries_first = bias.transpose(0, *range(1, 2 * axes, 2), *range(2, 2 * axes + 1, 2))
        return queries_first.reshape(self.heads, size**axes, size**axes)


def multi_head(
    heads: int,
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    bias: jax.Array | np.ndarray | None = None,
) -> jax.Array:
    """`ops.attention` on (..., N, C) queries and (..., M, C) keys and values."""
    by_head = (x.reshape(*x.shape[:-1], heads, -1) for x in (queries, keys, values))
    return ops.attention(*by_head, bias=bias).reshape(queries.shape)


class Swin(nn.Module):
    """(B, S, S, 3) standardised RGB to (B, T, C): the last stage's grid, row by row.

    Attributes:
        cut: The last stage is unfinished, so its tokens are left for more blocks, unnormalised.
    """

    width: int = 96
    depths: tuple[int, ...] = (2, 2, 6, 2)
    window: int = 7
    cut: bool = False

    @nn.compact
    def __call__(self, pictures: jax.Array, train: bool = False) -> jax.Array:
        size, stride = pictures.shape[1], _PATCH << len(self.depths) - 1
        if size % stride:
            raise UserError(f"config.pictures.size is {size}; Swin needs a multiple of {stride}")
        x = _Patches(self.width, name="swin.embeddings.patch_embeddings.projection")(pictures)
        x = layer_norm(x, "swin.embeddings.norm")
        for stage, depth in enumerate(self.depths):
            if stage:
                x = _Merging(name=f"swin.encoder.layers.{stage - 1}.downsample")(x)
            for index in range(depth):
                heads, name = max(1, x.shape[-1] // _HEAD_WIDTH), self.block_name(stage, index)
                x = SwinBlock(heads, window=self.window, shifted=index % 2 == 1, name=name)(x)
        x = x.reshape(len(x), -1, x.shape[-1])
        return x if self.cut else layer_norm(x, "swin.layernorm")

    @staticmethod
    def block_name(stage: int, index: int) -> str:
        return f"swin.encoder.layers.{stage}.blocks.{index}"


class SwinTiny(Swin):
    """Swin-T: 768 channels."""


class SwinBase(Swin):
    """Swin-B: 1,024 channels."""

    width: int = 128
    depths: tuple[int, ...] = (2, 2, 18, 2)


class SwinBase6(SwinBase):
    """Swin-B's first 6 blocks: 512 channels."""

    depths: tuple[int, ...] = (2, 2, 2)
    cut: bool = True


class SwinBase16(SwinBase6):
    """Swin-B's first 16 blocks: 512 channels."""

    depths: tuple[int, ...] = (2, 2, 12)


class SwinNano(Swin):
    """128 channels: small enough to train from nothing on a laptop."""

    width: int = 32
    depths: tuple[int, ...] = (1, 1, 1)
    window: int = 4
    cut: bool = True


class _Patches(nn.Module):
    features: int

    @nn.compact
    def __call__(self, pictures: jax.Array) -> jax.Array:
        batch, size, _, colours = pictures.shape
        start = uniform((_PATCH**2 * colours) ** -0.5)
        kernel = self.param("kernel", start, (_PATCH, _PATCH, colours, self.features))
        patches = to_windows(pictures, _PATCH).reshape(batch, size // _PATCH, size // _PATCH, -1)
        x = times(patches, kernel.reshape(-1, self.features))
        return x + self.param("bias", start, (self.features,)).astype(x.dtype)


class _Merging(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, side, _, channels = x.shape
        # The published weights take each 2×2 cell column by column.
        cells = x.reshape(batch, side // 2, 2, side // 2, 2, channels).transpose(0, 1, 3, 4, 2, 5)
        x = layer_norm(cells.reshape(batch, side // 2, side // 2, -1), "norm")
        return Linear(2 * channels, use_bias=False, name="reduction")(x)
