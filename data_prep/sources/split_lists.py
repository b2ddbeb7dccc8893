"""Reads the split lists that Pix2Vox, LRGT and SSMP publish, and takes out their leaks."""

import collections
import gzip
import itertools
import json
from pathlib import Path
from typing import Any, NamedTuple

from data_prep.errors import UserError, parsing

# The most held-out first: an object that is listed twice stays in the earlier split.
_KEYS = {"test": "test", "validation": "val", "train": "train", "unlabelled": "unlabel"}

Key = tuple[str, str]  # a category as the list names it, and an id within it


class SplitList(NamedTuple):
    """Each object's one split, and a sentence on each overlap that the list had."""

    splits: dict[Key, str]
    notes: list[str]

    @property
    def labelled_share(self) -> float:
        counts = collections.Counter(self.splits.values())
        return counts["train"] / (counts["train"] + counts["unlabelled"]) if counts["train"] else 1


def read_json(path: Path) -> Any:
    with parsing(path, "JSON file"):
        data = path.read_bytes()
        return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)


def split_list(
    path: Path, content: Any, *, ids_are_global: bool, keep_overlaps: bool = False
) -> SplitList:
    """Resolves the list that `read_json` gave.

    Args:
        path: For messages.
        content: One item a category, with its `taxonomy_id` and its ids by split.
        ids_are_global: One id in two categories is one object, as in ShapeNet.
        keep_overlaps: Leave such an object in both its splits, as published.
    """
    with parsing(path, "split list of `taxonomy_id`, `train`, `val` and `test`"):
        listed = {
            split: [(str(c["taxonomy_id"]), str(name)) for c in content for name in c.get(key, [])]
            for split, key in _KEYS.items()
        }
    if not any(listed.values()):
        raise UserError(f"{path} lists no object under {', '.join(_KEYS.values())}")

    def identity(key: Key) -> object:
        return key[1] if ids_are_global else key

    objects = {split: set(map(identity, keys)) for split, keys in listed.items()}
    leaking: dict[str, set[object]] = collections.defaultdict(set)
    notes = []
    for held, other in itertools.combinations(_KEYS, 2):
        if held != "train" and (shared := objects[held] & objects[other]):
            remedy = f"left out of {other}"
            if keep_overlaps:
                remedy = "kept where their categories differ"
            else:
                leaking[other] |= shared
            notes.append(
                f"{path.name} has {len(shared):,} ids in both {other} and {held}: {remedy}"
            )
    splits: dict[Key, str] = {}
    for split, keys in listed.items():
        for key in keys:
            if identity(key) not in leaking[split]:
                splits.setdefault(key, split)
    return SplitList(splits, notes)
