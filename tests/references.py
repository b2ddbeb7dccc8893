"""Plain float64 transformer layers, in which a mask says which tokens meet."""

import itertools

import jax
import numpy as np
from scipy.special import erf, softmax


def random_params(module, *inputs, seed=0):
    """Every parameter is drawn, so that none that starts at 0 or 1 can hide a mistake."""
    rng = np.random.default_rng(seed)
    shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)["params"]
    return jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape).astype(np.float32), shapes)


def linear(p, x):
    return x @ np.float64(p["kernel"]) + p.get("bias", 0)


def norm(p, x):
    x = x - x.mean(axis=-1, keepdims=True)
    return x / np.sqrt((x**2).mean(axis=-1, keepdims=True) + 1e-5) * p["scale"] + p["bias"]


def mlp(p, x):
    hidden = linear(p["intermediate.dense"], norm(p["layernorm_after"], x))
    return x + linear(p["output.dense"], hidden * (1 + erf(hidden / np.sqrt(2))) / 2)


def attend(heads, queries, keys, values, bias):
    """(N, C) tokens, with a (heads, N, M) bias."""
    bias = np.broadcast_to(bias, (heads, len(queries), len(keys)))
    by_head = zip(*(np.split(x, heads, axis=1) for x in (queries, keys, values)), bias, strict=True)
    return np.hstack([softmax(q @ k.T / np.sqrt(q.shape[1]) + b, 1) @ v for q, k, v, b in by_head])


def block(p, x, heads, meets, bias=0, signatures=lambda values: 0):
    """Over all (N, C) tokens at once."""
    normed = norm(p["layernorm_before"], np.float64(x))
    q, k, v = (linear(p[f"attention.self.{role}"], normed) for role in ("query", "key", "value"))
    mixed = attend(heads, q, k, v, np.where(meets, bias, -np.inf)) + signatures(v)
    return mlp(p, x + linear(p["attention.output.dense"], mixed))


def places(*sides):
    return np.array(list(itertools.product(*map(range, sides))))


def same(labels):
    return (labels[:, None] == labels).all(axis=-1)
