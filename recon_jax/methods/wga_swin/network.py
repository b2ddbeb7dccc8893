"""WGA-SWIN's network, in three parts: each view alone, all views together, and the decoder."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from recon_jax.methods.wga_swin.decoder import Decoder
from recon_jax.methods.wga_swin.grouping import GroupingBlock
from recon_jax.methods.wga_swin.merger import MergerBlock
from recon_jax.methods.wga_swin.settings import WGASwinSettings
from recon_jax.nn.layers import Linear, dropout, layer_norm
from recon_jax.nn.swin import SwinBlock


class Network(nn.Module):
    """Pictures to (B, 32, 32, 32) logits. A `key` means training.

    Attributes:
        encoder: None if it is frozen, so that the pictures arrive as its tokens.
        adapted: The encoder's tokens are not ready for Swin blocks of the model's width.
        dtype: Of the activations. Weights, statistics and logits are float32.
    """

    settings: WGASwinSettings
    encoder: nn.Module | None
    adapted: bool
    dtype: jnp.dtype
    rematerialise: bool

    def setup(self) -> None:
        m = self.settings.model
        self.adapter = _Adapter(m.width, m.token_dropout) if self.adapted else None
        self.blocks = [self._block(index) for index in range(2 * m.pairs)]
        self.merger = _Merger(m.merger_heads, m.merger_neighbours)
        self.decoder = Decoder(self.settings.decoder)

    @nn.nowrap
    def _block(self, index: int) -> nn.Module:
        m, is_second = self.settings.model, index % 2 == 1
        if is_second and m.groups:
            return GroupingBlock(m.heads, groups=m.groups, grouping=m.grouping)
        return SwinBlock(m.heads, window=m.window, shifted=is_second)

    def __call__(self, pictures: jax.Array, key: jax.Array | None = None) -> jax.Array:
        return self.decode(self.merge_views(self.encode_views(pictures, key)), key is not None)

    def encode_views(self, pictures: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """(B, V, ...) to (B, V, S, S, C), through every block that comes before the views meet."""
        tokens = self._tokens(pictures.astype(self.dtype), key is not None).astype(self.dtype)
        if self.adapter:
            tokens = self.adapter(tokens, key)
        side = math.isqrt(tokens.shape[2])
        return _run(
            self.blocks[: self._separate], tokens.reshape(*tokens.shape[:2], side, side, -1)
        )

    def merge_views(self, grids: jax.Array) -> jax.Array:
        """(B, V, S, S, C) to (B, S², C)."""
        return self.merger(_run(self.blocks[self._separate :], grids))

    def decode(self, tokens: jax.Array, train: bool = False) -> jax.Array:
        return self.decoder(tokens, train)

    @property
    def _separate(self) -> int:
        return 1 if self.settings.model.groups else 2 * self.settings.model.pairs

    def _tokens(self, pictures: jax.Array, train: bool) -> jax.Array:
        if self.encoder is None:
            return pictures
        if self.rematerialise and pictures.shape[1] > 1:
            view_by_view = nn.scan(
                nn.remat(lambda encoder, _, view: (None, encoder(view, train)), prevent_cse=False),
                variable_broadcast="params" if train else True,
                variable_carry="batch_stats" if train else False,
                split_rngs={"params": False},
                in_axes=1,
                out_axes=1,
            )
            return view_by_view(self.encoder, None, pictures)[1]
        tokens = self.encoder(pictures.reshape(-1, *pictures.shape[2:]), train)
        return tokens.reshape(*pictures.shape[:2], *tokens.shape[1:])


def _run(blocks: list[nn.Module], grids: jax.Array) -> jax.Array:
    """Over (B, V, S, S, C). A Swin block sees each view alone."""
    for block in blocks:
        together = isinstance(block, GroupingBlock)
        grids = block(grids if together else grids.reshape(-1, *grids.shape[2:])).reshape(
            grids.shape
        )
    return grids


class _Adapter(nn.Module):
    """Any encoder's (B, V, T, C) tokens to a square number of them, marked with their places.

    Tokens that come before the square, such as a class token, are added to every one in it.
    """

    width: int
    rate: float

    @nn.compact
    def __call__(self, tokens: jax.Array, key: jax.Array | None) -> jax.Array:
        cells = math.isqrt(tokens.shape[2]) ** 2
        tokens = layer_norm(tokens, "norm")
        tokens = tokens if key is None else dropout(key, tokens, self.rate)
        x = Linear(self.width, name="cells")(tokens[:, :, -cells:])
        if tokens.shape[2] > cells:
            x += Linear(self.width, name="summary")(tokens[:, :, :-cells].mean(2, keepdims=True))
        places = self.param("places", nn.initializers.normal(0.2), (cells, self.width))
        return x + places.astype(x.dtype)


class _Merger(nn.Module):
    heads: int
    neighbours: int

    @nn.compact
    def __call__(self, grids: jax.Array) -> jax.Array:
        batch, _, side, _, width = grids.shape
        x = layer_norm(grids.reshape(batch, -1, width), "norm")
        for index in range(2):
            x = MergerBlock(side**2, self.heads, self.neighbours, name=f"block{index}")(x)
        return x
