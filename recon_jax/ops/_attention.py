"""Softmax attention. Without a bias, its memory on a CPU is linear in the tokens."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from recon_jax.ops._short_attention import attention_by_example, whole_attention

_SHORT = 128  # up to this many queries, the whole score matrix is the faster way
_MAX_BLOCK = 512
_CUDNN_HEAD_WIDTHS = range(8, 129, 8)

# `with using_cudnn(True):` around tracing. cuDNN cannot be lowered without its GPU, so unlike the
# other choices by platform, this one must be made beforehand.
using_cudnn = jax.make_user_context(False)


def attention(
    queries: jax.Array, keys: jax.Array, values: jax.Array, *, bias: ArrayLike | None = None
) -> jax.Array:
    """softmax(QKᵀ / √D + bias) V for each head.

    Args:
        queries: (..., N, H, D).
        keys: (..., M, H, D).
        values: (..., M, H, D).
        bias: Broadcasts to (..., H, N, M).

    Returns:
        (..., N, H, D).
    """
    if bias is not None or queries.ndim != 4:
        return _biased(queries, keys, values, jnp.asarray(0 if bias is None else bias, "float32"))
    if queries.shape[1] <= _SHORT:
        return jax.nn.dot_product_attention(queries, keys, values)
    is_half = queries.dtype == keys.dtype == values.dtype == jnp.bfloat16
    if using_cudnn.value and is_half and queries.shape[-1] in _CUDNN_HEAD_WIDTHS:
        return jax.nn.dot_product_attention(queries, keys, values, implementation="cudnn")
    return lax.platform_dependent(
        queries, keys, values, cpu=blockwise_attention, default=jax.nn.dot_product_attention
    )


def _biased(queries: jax.Array, keys: jax.Array, values: jax.Array, bias: jax.Array) -> jax.Array:
    if queries.ndim < 5 or bias.ndim == queries.ndim:
        return whole_attention(queries, keys, values, bias)
    _, *windows, length, heads, _ = queries.shape
    bias = jnp.broadcast_to(bias, (*windows, heads, length, keys.shape[-3]))
    return lax.platform_dependent(
        queries, keys, values, bias, cpu=attention_by_example, default=whole_attention
    )


def blockwise_attention(queries: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
    """`attention` one head and one block of queries at a time, so that scores stay in cache."""
    batch, length, heads, width = queries.shape
    block = min(_MAX_BLOCK, -(-length // 4))

    def by_head(x: jax.Array) -> jax.Array:
        return x.transpose(0, 2, 1, 3).reshape(batch * heads, -1, width).astype(jnp.float32)

    blocks = jnp.pad(by_head(queries) * width**-0.5, ((0, 0), (0, -length % block), (0, 0)))
    attended = _attend(
        blocks.reshape(batch * heads, -1, block, width), *map(by_head, (keys, values))
    )
    attended = attended.reshape(batch, heads, -1, width)[:, :, :length]
    return attended.transpose(0, 2, 1, 3).astype(values.dtype)


@jax.custom_vjp
def _attend(blocks: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
    return _forward(blocks, keys, values)[0]


def _forward(
    blocks: jax.Array, keys: jax.Array, values: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    def one_head(blocks: jax.Array, keys: jax.Array, values: jax.Array) -> tuple[jax.Array, ...]:
        # A column of ones makes the same product yield softmax's denominator.
        values = jnp.concatenate([values, jnp.ones_like(values[:, :1])], axis=1)

        def one_block(queries: jax.Array) -> tuple[jax.Array, jax.Array]:
            scores = queries @ keys.T
            largest = scores.max(axis=1, keepdims=True)
            sums = jnp.exp(scores - largest) @ values
            return sums[:, :-1] / sums[:, -1:], largest + jnp.log(sums[:, -1:])

        return lax.map(one_block, blocks)

    outputs, log_totals = lax.map(lambda head: one_head(*head), (blocks, keys, values))
    return outputs, (blocks, keys, values, outputs, log_totals)


def _backward(saved: tuple[jax.Array, ...], cotangents: jax.Array) -> tuple[jax.Array, ...]:
    """Recomputes each block's weights from its saved log-sum, as FlashAttention does."""

    def one_head(head: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        blocks, keys, values, outputs, log_totals, cotangents = head

        def one_block(
            sums: tuple[jax.Array, jax.Array], block: tuple[jax.Array, ...]
        ) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
            queries, log_total, cotangent, expected = block
            weights = jnp.exp(queries @ keys.T - log_total)
            d_scores = weights * (cotangent @ values.T - expected)
            return (
                sums[0] + queries.T @ d_scores,
                sums[1] + cotangent.T @ weights,
            ), d_scores @ keys

        expected = (outputs * cotangents).sum(axis=-1, keepdims=True)
        zeros = jnp.zeros_like(keys.T)
        (d_keys, d_values), d_blocks = lax.scan(
            one_block, (zeros, zeros), (blocks, log_totals, cotangents, expected)
        )
        return d_blocks, d_keys.T, d_values.T

    return lax.map(one_head, (*saved, cotangents))


_attend.defvjp(_forward, _backward)
