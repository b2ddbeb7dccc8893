"""Runs a method's prediction on the device."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from recon_jax.compiling import fast_jit
from recon_jax.data import augment
from recon_jax.data.front_end import FrontEnd
from recon_jax.methods.base import Method, Prediction, Variables


class Predictor:
    """Compiles a prediction in three parts, so that counts of views share the outer two."""

    def __init__(self, method: Method, variables: Variables, front_end: FrontEnd) -> None:
        def encode(weights: Any, pixels: jax.Array, orders: jax.Array) -> jax.Array:
            pictures = front_end.apply(weights[1], augment.plain(_take(pixels, orders)))
            return method.encode_views(weights[0], pictures)

        def merge(weights: Any, views: jax.Array, chosen: jax.Array) -> jax.Array:
            return method.merge_views(weights[0], _take(views, chosen))

        def predict(weights: Any, merged: jax.Array, categories: jax.Array) -> Prediction:
            return method.predict(weights[0], merged, categories)

        # A flat list passes into a compiled function much faster than nested dictionaries.
        leaves, tree = jax.tree.flatten((method.for_prediction(variables), front_end.variables))
        leaves = jax.device_put(leaves)

        def with_weights(part: Callable[..., Any]) -> Callable[..., Any]:
            compiled = fast_jit(
                lambda leaves, *inputs: part(jax.tree.unflatten(tree, leaves), *inputs)
            )
            return lambda *inputs: compiled(leaves, *inputs)

        self._encode, self._merge, self._predict = map(with_weights, (encode, merge, predict))

    def __call__(
        self, pixels: np.ndarray, categories: np.ndarray, counts: Sequence[int]
    ) -> Iterator[Prediction]:
        """For each count, predicts from that many of the first (B, V, S, S, 4) framed views.

        Each view is encoded once. The views are taken in the order of their content, so that the
        order given cannot matter, even to rounding.
        """
        # NumPy compares opaque values byte by byte, and so sorts the views without copying them.
        flat = np.ascontiguousarray(pixels).reshape(*pixels.shape[:2], -1)
        orders = flat.view(f"V{flat.shape[2]}")[..., 0].argsort(axis=1, kind="stable")
        encoded = self._encode(pixels, orders)
        for count in counts:
            chosen = np.nonzero(orders < count)[1].reshape(len(pixels), count)
            yield jax.device_get(self._predict(self._merge(encoded, chosen), categories))


def _take(views: jax.Array, indices: jax.Array) -> jax.Array:
    """(B, V, ...) at (B, K) indices."""
    return jax.vmap(lambda each, own: each[own])(views, indices)
