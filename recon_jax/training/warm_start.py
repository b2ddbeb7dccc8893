"""Starts a run from another model's weights."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from data_prep.errors import UserError
from recon_jax.methods.base import Method, Variables
from recon_jax.training.run_folder import load_variables, open_folder

_LEARNED = ("params", "batch_stats")


def read_start(method: Method, encoder: Variables) -> tuple[Variables, Variables]:
    """What a run keeps of `config.warm_start`, and its starting encoder after the loan.

    Only files are read, so code that the other model names is never imported.
    """
    settings = method.settings
    folder = open_folder(Path(settings.warm_start).expanduser())
    description = folder.description()
    if (name := description.config["method"]) != settings.method:
        raise UserError(
            f"config.warm_start is a {name} model and this run is {settings.method}; "
            "start from one of the same method"
        )
    weights = load_variables(folder.weights)
    learned = {kind: weights[kind] for kind in _LEARNED if kind in weights}
    theirs = description.config["encoder"]
    if theirs["name"] == settings.encoder.name:
        trained = {kind: own["encoder"] for kind, own in learned.items() if "encoder" in own}
        lent = load_variables(folder.encoder) if theirs["frozen"] else trained
        encoder, _ = _borrowed(encoder, lent)
    categories = np.frombuffer(json.dumps(description.categories).encode(), np.uint8)
    return learned | {"categories": categories}, encoder


def warmed(method: Method, variables: Variables, start: Variables) -> Variables:
    """Takes the start's parameters of the same name and shape, and lists the rest."""
    lent = traverse_util.flatten_dict(start, sep="/")
    own = traverse_util.flatten_dict(variables, sep="/")
    known = json.loads(lent["categories"].tobytes())
    for name in method.category_parameters:
        if name in lent and lent[name].shape[:-1] == own[name].shape[:-1]:
            columns = np.array(own[name])
            for number, category in enumerate(method.categories):
                if category in known:
                    columns[..., number] = lent[name][..., known.index(category)]
            lent[name] = columns
    variables, fresh = _borrowed(variables, traverse_util.unflatten_dict(lent, sep="/"))
    source, count = method.settings.warm_start, sum(n.startswith(_LEARNED) for n in own)
    if len(fresh) == count:
        raise UserError(f"no parameter of {source} fits this model; use its preset and settings")
    lines = [f"Warm start: {count - len(fresh):,} of {count:,} arrays come from {source}"]
    if unused := [name for name in lent if name.startswith(_LEARNED) and name not in own]:
        lines.append(f"  Not used: {', '.join(unused)}")
    if fresh:
        lines.append(f"  Started afresh: {', '.join(fresh)}")
    if new := [category for category in method.categories if category not in known]:
        lines.append(f"  New categories: {', '.join(new)}")
    print(*lines, sep="\n", flush=True)
    return variables


def _borrowed(variables: Variables, lender: Variables) -> tuple[Variables, list[str]]:
    """With every learned array that the lender has too, and the names of the others."""
    lent, fresh = traverse_util.flatten_dict(lender), []

    def chosen(path: tuple[Any, ...], value: np.ndarray) -> np.ndarray:
        if path[0] in _LEARNED:
            if path in lent and lent[path].shape == value.shape:
                return lent[path]
            fresh.append("/".join(path))
        return value

    return dict(traverse_util.path_aware_map(chosen, variables)), fresh
