"""A model's whole prediction as StableHLO, which runs with JAX alone."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from tqdm import tqdm

from data_prep.files import write_json
from recon_jax.data import augment
from recon_jax.data.shape_index import NO_MATCH, search
from recon_jax.inference.model import Model
from recon_jax.inference.predictor import MATCHES_REPORTED
from recon_jax.methods.base import UNKNOWN_CATEGORY

PLATFORMS = ("cpu", "cuda", "tpu")


def write_stablehlo(model: Model, folder: Path, counts: Sequence[int]) -> None:
    """Writes a program for each count of views, and once the weights that they all take."""
    leaves, tree = jax.tree.flatten(_weights(model))
    arrays = {f"w{number:04d}": np.asarray(leaf) for number, leaf in enumerate(leaves)}
    predict = _prediction(model)

    def reconstruct(weights: dict[str, jax.Array], pixels: jax.Array, category: jax.Array) -> Any:
        return predict(jax.tree.unflatten(tree, [weights[n] for n in arrays]), pixels, category)

    folder.mkdir()
    np.savez(folder / "weights.npz", allow_pickle=False, **arrays)
    shapes = [name.id for name in model.index.names] if model.index else []
    write_json(folder / "names.json", {"categories": model.categories, "shapes": shapes})
    side, exporter = model.settings.pictures.size, jax.export.export
    for count in tqdm(counts, "export", leave=False, unit="program", disable=None):
        pixels = jax.ShapeDtypeStruct((count, side, side, 4), np.uint8)
        with _without_source_locations():
            program = exporter(jax.jit(reconstruct), platforms=PLATFORMS)(
                arrays, pixels, np.int32(0)
            )
        (folder / f"views_{count}.jax").write_bytes(program.serialize())


def _weights(model: Model) -> dict[str, Any]:
    weights = {"model": model.variables, "front_end": model.front_end.variables}
    if model.index and model.describer:
        numbers = [model.categories.index(name.category) for name in model.index.names]
        weights["describer"] = model.describer.variables
        weights["index"] = model.index.features, np.array(numbers, "i4"), model.index.points
    return weights


def _prediction(model: Model) -> Callable[..., dict[str, jax.Array]]:
    """From the weights, (V, S, S, 4) framed views and a category's number or −1."""
    method, describer = model.method, model.describer

    # The parts that do not depend on the count of views are traced once for all counts.
    @jax.jit
    def encode(weights: Any, view: jax.Array) -> Any:
        pictures = model.front_end.apply(weights["front_end"], augment.plain(view[None, None]))
        feature = describer and describer.apply(weights["describer"], pictures)
        encoded = method.encode_views(weights["model"], pictures), feature
        return jax.tree.map(lambda x: x[0, 0], encoded)

    decode, encode_shapes = jax.jit(method.predict), jax.jit(method.encode_shapes)

    def predict(weights: Any, pixels: jax.Array, category: jax.Array) -> dict[str, jax.Array]:
        variables = weights["model"]
        by_view = lax.map(lambda view: encode(weights, view), _by_content(pixels))
        views, queries = jax.tree.map(lambda x: x[None], by_view)
        merged, found = method.merge_views(variables, views), {}
        if describer:
            features, category_of, clouds = weights["index"]
            wanted = jnp.where((category_of == category).any(), category, NO_MATCH)[None]
            numbers, similarities = search(
                features.astype(jnp.float32),
                category_of,
                queries,
                wanted,
                count=min(MATCHES_REPORTED, len(clouds)),
            )
            merged = merged, encode_shapes(variables, clouds[numbers[:, 0]])
            found = {"retrieved": numbers, "similarities": similarities}
            found["category"] = category_of[numbers[:, 0]]
        is_trained = (category >= 0) & (category < len(method.categories))
        told = jnp.where(is_trained, category, UNKNOWN_CATEGORY)[None]
        outputs = decode(variables, merged, told)._asdict() | found
        return {name: value[0] for name, value in outputs.items() if value is not None}

    return predict


def _by_content(pixels: jax.Array) -> jax.Array:
    """The views sorted by their bytes, as `reconstruct` sorts them."""
    flat = pixels.reshape(len(pixels), -1)

    def rank(view: jax.Array) -> jax.Array:
        first = (flat != view).argmax(axis=1)
        return (flat[jnp.arange(len(flat)), first] < view[first]).sum()

    return pixels[jnp.argsort(lax.map(rank, flat))]


@contextlib.contextmanager
def _without_source_locations() -> Iterator[None]:
    """They would carry this machine's paths to whoever gets the export."""
    option = "jax_traceback_in_locations_limit"
    earlier = getattr(jax.config, option)
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, earlier)
