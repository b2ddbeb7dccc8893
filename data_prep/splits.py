"""Chooses groups and splits for objects that were not given them, without leaks."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from data_prep.duplicates import Signature, near_duplicates
from data_prep.files import stable_integer
from data_prep.jobs import Job
from data_prep.schema import SHAPES, Entry


def split_of(name: str) -> str:
    """80% train, 10% validation, 10% test. Adding objects never moves the others."""
    return {0: "validation", 1: "test"}.get(stable_integer("split", name) % 10, "train")


def train_or_validation(name: str) -> str:
    """Holds out a tenth of a benchmark's training objects."""
    return "train" if stable_integer("validation", name) % 10 else "validation"


def carved(entry: Entry) -> Entry:
    """`train_or_validation` by its group, if it is a training object."""
    split = train_or_validation(entry.group) if entry.split == "train" else entry.split
    return dataclasses.replace(entry, split=split)


def settle(
    jobs: Sequence[Job], signatures: Mapping[str, Signature], earlier: Mapping[str, str]
) -> list[Entry]:
    """The jobs' entries, with near-duplicates grouped and every empty field filled.

    Args:
        jobs: Every shape that one of them points at is among them.
        signatures: By id, for each job that has a mesh.
        earlier: By id, the splits to keep for jobs that were given none.
    """
    settled = {}
    for members in _groups([job for job in jobs if not job.entry.shape], signatures):
        named = sorted({job.entry.group for job in members if not job.regroup})
        group = named[0] if named else min(job.entry.group for job in members)
        given = {j.entry.id: j.entry.split or earlier.get(j.entry.id, "") for j in members}
        # A shape's own key, not its file's name: a copy added later then lands beside it.
        keys = named or [signatures[job.entry.id].key for job in members]
        shared = _safest(filter(None, given.values())) or _safest(map(split_of, keys))
        for job in members:
            own = group if job.regroup else job.entry.group
            split = given[job.entry.id] or shared
            settled[job.entry.id] = dataclasses.replace(job.entry, group=own, split=split)
    return [settled.get(j.entry.id) or _with_shape(j.entry, settled[j.entry.shape]) for j in jobs]


def regrouped(jobs: Sequence[Job], entries: Sequence[Entry]) -> list[str]:
    """A sentence on the near-duplicates that `settle` found, if it found any."""
    moved = [
        e
        for job, e in zip(jobs, entries, strict=True)
        if job.regroup and e.group != job.entry.group
    ]
    return [
        f"{len(moved):,} meshes are near-duplicates of others and share their groups, "
        f"such as {entry.id} with {entry.group}"
        for entry in moved[:1]
    ]


def overlaps(entries: Sequence[Entry]) -> list[str]:
    """A sentence for each held-out split that shows shapes of the training split."""
    trained = {entry.group for entry in entries if entry.split in ("train", "unlabelled")}
    notes = []
    for split in ("validation", "test"):
        held = [entry for entry in entries if entry.split == split]
        if seen := [entry.id for entry in held if entry.group in trained]:
            notes.append(
                f"{len(seen):,} of the {len(held):,} {split} objects, such as {seen[0]}, have the "
                "shape of a training object or a near-duplicate of it"
            )
    return notes


def _groups(jobs: list[Job], signatures: Mapping[str, Signature]) -> Iterable[list[Job]]:
    names = DisjointSet(job.entry.group for job in jobs)
    if any(job.regroup for job in jobs):
        meshes = [job for job in jobs if job.entry.id in signatures]
        for pair in near_duplicates([signatures[job.entry.id] for job in meshes]):
            first, second = (meshes[number] for number in pair)
            if first.regroup or second.regroup:
                names.merge(first.entry.group, second.entry.group)
    groups = collections.defaultdict(list)
    for job in jobs:
        groups[names[job.entry.group]].append(job)
    return groups.values()


def _safest(splits: Iterable[str]) -> str:
    """Where members disagree, what an earlier model may have trained on is never held out."""
    found = {"train" if split == "unlabelled" else split for split in splits}
    return next((s for s in ("train", "validation", "test") if s in found), "")


def _with_shape(photo: Entry, shape: Entry) -> Entry:
    split = photo.split or shape.split
    assert split != SHAPES
    return Entry(photo.id, photo.category or shape.category, shape.group, split, True, shape.id)
