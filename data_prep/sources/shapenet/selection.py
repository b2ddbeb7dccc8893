"""Chooses ShapeNet's objects and their splits."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from data_prep.schema import Entry
from data_prep.sources.categories import chosen_categories
from data_prep.sources.shapenet.files import Tree
from data_prep.sources.split_lists import Key, SplitList, read_json, split_list
from data_prep.splits import split_of

_USUAL_LISTS = ("ShapeNet.json", "ShapeNet.json.gz")


class Selection(NamedTuple):
    """`is_listed` if the splits are a published list's."""

    entries: dict[Key, Entry]
    notes: list[str]
    is_listed: bool
    labelled_share: float


def select(
    tree: Tree, splits: Path | None, categories: Sequence[str], keep_overlaps: bool
) -> Selection:
    """Follows the list that is given or lies in the tree. Without one, a hash of the id splits."""
    path = splits or next((tree.root / n for n in _USUAL_LISTS if (tree.root / n).exists()), None)
    if path:
        listed = split_list(path, read_json(path), ids_are_global=True, keep_overlaps=keep_overlaps)
    else:
        note = "without --splits the splits are ours, so scores differ from published ones"
        listed = SplitList({key: split_of(key[1]) for key in tree.objects}, [note])
    wanted = chosen_categories(categories, (tree.category(synset) for synset, _ in listed.splits))
    entries = {
        (synset, name): Entry(f"{synset}/{name}", tree.category(synset), name, split)
        for (synset, name), split in sorted(listed.splits.items())
        if tree.category(synset) in wanted
    }
    return Selection(entries, listed.notes, path is not None, listed.labelled_share)
