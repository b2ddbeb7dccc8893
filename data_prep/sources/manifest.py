"""Reads `manifest.csv`: which meshes to use, with their categories, groups, splits and axes."""

import dataclasses
from pathlib import Path

from data_prep.axes import Y_UP, Axes
from data_prep.errors import UserError
from data_prep.schema import SPLITS
from data_prep.sources.tables import read_table

OTHERS = "*"  # the id of a row for every mesh that no other row names
_COLUMNS = ("id", "category", "group", "split", "up", "front")
_SPLIT_SPELLINGS = {split: split for split in SPLITS} | {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
    "testing": "test",
    "unlabeled": "unlabelled",
}


@dataclasses.dataclass(frozen=True)
class Row:
    """One listed mesh. A cell that is blank or absent is the empty string."""

    line: int
    id: str
    category: str = ""
    group: str = ""
    split: str = ""
    axes: Axes = Y_UP


def read_manifest(path: Path, axes: Axes) -> list[Row]:
    """`axes` are for the rows that name none."""
    rows = []
    for line, cells in read_table(path, _COLUMNS, {"split": _SPLIT_SPELLINGS}):
        split = cells["split"]
        if split and split.casefold() not in _SPLIT_SPELLINGS:
            raise UserError(f"{path} line {line} has split '{split}'; use {', '.join(SPLITS)}")
        cells["split"] = _SPLIT_SPELLINGS.get(split.casefold(), "")
        try:
            own = axes.changed(cells.pop("up"), cells.pop("front"))
        except UserError as error:
            raise UserError(f"{path} line {line}: {error}") from error
        rows.append(Row(line, **cells, axes=own))
    return rows
