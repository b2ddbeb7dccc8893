"""Procedural furniture: a dataset that needs no download."""

import functools

import numpy as np

from data_prep.errors import UserError
from data_prep.files import stable_integer
from data_prep.jobs import Job, Plan, Product
from data_prep.meshes import Mesh
from data_prep.records import product_from_mesh
from data_prep.schema import Entry
from data_prep.settings import RecordSettings
from data_prep.sources.procedural.furniture import DESIGNS
from data_prep.sources.procedural.workshop import Workshop

VERSION = 1  # raise it when a design changes, so that cached copies are made again
MAX_OBJECTS = 100_000
_SPLIT_CYCLE = ("train", "validation", "test", *["train"] * 7)


def plan(count: int, settings: RecordSettings) -> Plan:
    """`count` objects. Categories take turns, and each is split 80, 10, 10."""
    if not 1 <= count <= MAX_OBJECTS:
        raise UserError(f"count is {count}; choose from 1 to {MAX_OBJECTS:,}")
    jobs = []
    for index in range(count):
        number, turn = divmod(index, len(DESIGNS))
        category = list(DESIGNS)[turn]
        name = f"{category}_{number:05d}"
        entry = Entry(name, category, name, _SPLIT_CYCLE[number % len(_SPLIT_CYCLE)])
        jobs.append(Job(entry, name, functools.partial(_build, entry, settings)))
    return Plan(jobs)


def make_mesh(category: str, seed: int) -> Mesh:
    """One random piece of that category, in the common frame."""
    workshop = Workshop(np.random.default_rng(seed))
    DESIGNS[category](workshop)
    return workshop.finish()


def _build(entry: Entry, settings: RecordSettings) -> Product:
    mesh = make_mesh(entry.category, stable_integer("design", settings.seed, entry.id))
    return product_from_mesh(mesh, entry.id, settings)
