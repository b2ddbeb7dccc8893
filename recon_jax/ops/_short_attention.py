"""Attention with a bias, over sequences short enough that their scores fit in memory."""

import jax
import jax.numpy as jnp
from jax import lax


def whole_attention(
    queries: jax.Array, keys: jax.Array, values: jax.Array, bias: jax.Array
) -> jax.Array:
    """(..., N, H, D) queries and (..., M, H, D) keys and values, all at once."""
    return _attend(queries, keys, values, bias)[0]


@jax.custom_vjp
def attention_by_example(
    queries: jax.Array, keys: jax.Array, values: jax.Array, bias: jax.Array
) -> jax.Array:
    """`whole_attention` along the first axis in turn, so that a CPU keeps the scores in cache.

    Every example shares `bias`, which has the shape of one example's scores.
    """
    return _forward(queries, keys, values, bias)[0]


def _attend(
    queries: jax.Array, keys: jax.Array, values: jax.Array, bias: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The result, and the logarithm of softmax's denominator."""
    queries, keys, values = map(_swap_heads, (queries * queries.shape[-1] ** -0.5, keys, values))
    scores = (queries @ keys.mT).astype(jnp.float32) + bias
    largest = lax.stop_gradient(scores.max(axis=-1, keepdims=True))
    weights = jnp.exp(scores - largest)
    total = weights.sum(axis=-1, keepdims=True)
    attended = (weights.astype(values.dtype) @ values) / total
    return _swap_heads(attended).astype(values.dtype), largest + jnp.log(total)


def _forward(
    queries: jax.Array, keys: jax.Array, values: jax.Array, bias: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    outputs, log_totals = lax.map(
        lambda one: _attend(one[0], one[1], one[2], bias), (queries, keys, values)
    )
    return outputs, (bias, queries, keys, values, outputs, log_totals)


def _backward(saved: tuple[jax.Array, ...], cotangents: jax.Array) -> tuple[jax.Array, ...]:
    bias, *examples = saved

    def one_example(d_bias: jax.Array, example: tuple[jax.Array, ...]) -> tuple[jax.Array, tuple]:
        queries, keys, values, outputs, log_total, cotangent = example
        scale, expected = queries.shape[-1] ** -0.5, (outputs * cotangent).sum(-1, keepdims=True)
        queries, keys, values, cotangent, expected = map(
            _swap_heads, (queries * scale, keys, values, cotangent, expected)
        )
        weights = jnp.exp(queries @ keys.mT + bias - log_total)
        d_scores = weights * (cotangent @ values.mT - expected)
        changes = d_scores @ keys * scale, (queries.mT @ d_scores).mT, (cotangent.mT @ weights).mT
        return d_bias + d_scores, tuple(_swap_heads(d).astype(values.dtype) for d in changes)

    d_bias, changes = lax.scan(one_example, jnp.zeros_like(bias), (*examples, cotangents))
    return *changes, d_bias


def _swap_heads(x: jax.Array) -> jax.Array:
    return x.swapaxes(-2, -3)


attention_by_example.defvjp(_forward, _backward)
