"""Reads `manifest.csv`: which meshes to use, with their categories, groups and splits."""

import csv
import dataclasses
import difflib
import io
import itertools
from pathlib import Path

from data_prep.errors import UserError
from data_prep.schema import SPLITS

_COLUMNS = ("id", "category", "group", "split")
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


def read_manifest(path: Path) -> list[Row]:
    """Takes the file as spreadsheets save it: any usual separator, title rows and blank rows."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        tables = [_numbered_rows(text, separator) for separator in ",;\t|"]
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"{path} is not UTF-8 CSV ({error}); save it as 'CSV UTF-8'") from error
    headers = [
        (table, position, [cell.casefold() for cell in cells])
        for table in tables
        for position, (_, cells) in enumerate(table)
        if "id" in map(str.casefold, cells)
    ]
    if not headers:
        raise UserError(f"{path} has no 'id' column; head it with {','.join(_COLUMNS)}")
    table, position, header = max(headers, key=lambda found: len(set(found[2]) & set(_COLUMNS)))
    for name in _COLUMNS:
        if header.count(name) > 1:
            raise UserError(f"{path} has two '{name}' columns; remove one")
    body = [
        (line, cells)
        for line, cells in table[position + 1 :]
        if any(cells) and [cell.casefold() for cell in cells] != header
    ]
    if not body:
        raise UserError(f"{path} lists no meshes; add rows or remove the file")
    _check_headings(path, header, [cells for _, cells in body])
    return [_parse_row(path, line, header, cells) for line, cells in body]


def _check_headings(path: Path, header: list[str], rows: list[list[str]]) -> None:
    """Ignoring a column that the user meant would, for one, train on their test meshes."""
    columns = itertools.zip_longest(*rows, fillvalue="")
    for heading, cells in zip(header, columns, strict=False):
        values = {cell.casefold() for cell in cells if cell}
        meant = difflib.get_close_matches(heading, _COLUMNS[1:], n=1, cutoff=0.75)
        if values and values <= _SPLIT_SPELLINGS.keys():
            meant = ["split"]
        if meant and meant[0] not in header and heading not in _COLUMNS:
            raise UserError(
                f"{path} has a column '{heading}' and none named '{meant[0]}'; rename or remove it"
            )


def _numbered_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]


def _parse_row(path: Path, line: int, header: list[str], cells: list[str]) -> Row:
    if any(cells[len(header) :]):
        raise UserError(f"{path} line {line} has more cells than the header; quote its separators")
    values = {name: cell for name, cell in zip(header, cells, strict=False) if name in _COLUMNS}
    if not values.get("id"):
        raise UserError(f"{path} line {line} has no id; name a mesh file or remove the row")
    if split := values.get("split"):
        if split.casefold() not in _SPLIT_SPELLINGS:
            raise UserError(f"{path} line {line} has split '{split}'; use {', '.join(SPLITS)}")
        values["split"] = _SPLIT_SPELLINGS[split.casefold()]
    return Row(line, **values)
