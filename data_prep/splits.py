"""Chooses a split for objects that were not given one."""

from data_prep.files import stable_integer


def split_of_group(group: str) -> str:
    """80% train, 10% validation, 10% test. Adding objects never moves the others."""
    return {0: "validation", 1: "test"}.get(stable_integer("split", group) % 10, "train")
