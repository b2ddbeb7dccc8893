"""The similar-token merger, which shrinks the tokens of all views to a fixed number."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from recon_jax.nn.layers import Linear, layer_norm
from recon_jax.nn.swin import feed_forward, multi_head

_EPSILON = 1e-6
_RUN = 16


class MergerBlock(nn.Module):
    """(B, N, C) to (B, count, C): each cluster's weighted mean then attends to all N tokens."""

    count: int
    heads: int
    neighbours: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x, width = layer_norm(x, "norm"), x.shape[-1]
        scores = Linear(1, name="score")(x)[..., 0].astype(jnp.float32)
        merged = self._merge(x, jnp.exp(scores))
        queries, keys, values = (
            Linear(width, use_bias=False, name=role)(source)
            for role, source in (("query", merged), ("key", x), ("value", x))
        )
        attended = multi_head(self.heads, queries, keys, values, scores[:, None, None])
        return feed_forward(merged + Linear(width, name="attended")(attended))

    def _merge(self, x: jax.Array, weights: jax.Array) -> jax.Array:
        if x.shape[1] == self.count:  # every token is its own cluster
            return x * (weights / (weights + _EPSILON))[..., None].astype(x.dtype)
        clusters = jax.vmap(lambda tokens: cluster(tokens, self.count, self.neighbours))(x)
        # A product, since a GPU's segment sums add in an order that changes from call to call.
        shares = jax.nn.one_hot(clusters, self.count, axis=1) * weights[:, None]
        return (shares / (shares.sum(axis=2, keepdims=True) + _EPSILON)).astype(x.dtype) @ x


def cluster(tokens: jax.Array, count: int, neighbours: int) -> jax.Array:
    """Density-peak clustering: (N, C) tokens to their (N,) cluster numbers, below `count`.

    A centre is both dense and far from any denser token. Ties go to the lower index.
    """
    tokens, index = lax.stop_gradient(tokens), jnp.arange(len(tokens))
    products = jnp.matmul(tokens, tokens.T, precision="highest", preferred_element_type="float32")
    lengths = products.diagonal()
    squared = jnp.maximum(lengths[:, None] + lengths - 2 * products, 0) / tokens.shape[1]

    log_density = _largest(-squared, min(neighbours, len(tokens))).mean(axis=1)
    own = log_density[:, None]
    is_denser = (log_density > own) | ((log_density == own) & (index < index[:, None]))
    separation = jnp.sqrt(jnp.where(is_denser, squared, squared.max()).min(axis=1))
    centres = lax.top_k(jnp.exp(log_density) * separation, count)[1]
    return jnp.where(centres[:, None] == index, -1, squared[centres]).argmin(axis=0)


def _largest(rows: jax.Array, count: int) -> jax.Array:
    """Each row's largest entries, which all lie in its `count` runs with the highest peaks."""
    if rows.shape[1] > 4 * count * _RUN:
        padded = jnp.pad(rows, ((0, 0), (0, -rows.shape[1] % _RUN)), constant_values=-jnp.inf)
        runs = padded.reshape(len(rows), -1, _RUN)
        best = lax.top_k(runs.max(axis=2), count)[1]
        rows = jnp.take_along_axis(runs, best[..., None], axis=1).reshape(len(rows), -1)
    return lax.top_k(rows, count)[0]
