"""Narrows a benchmark to the categories that the user names."""

from collections.abc import Iterable, Sequence

from data_prep.errors import UserError
from data_prep.schema import category_name


def chosen_categories(wanted: Sequence[str], known: Iterable[str]) -> set[str]:
    """All that are known, if none is wanted."""
    names, chosen = set(known), set(map(category_name, wanted))
    if unknown := sorted(chosen - names):
        raise UserError(f"--categories has '{unknown[0]}'; use {', '.join(sorted(names))}")
    return chosen or names
