"""Reads a CSV table as spreadsheets save it."""

import csv
import difflib
import io
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from data_prep.errors import UserError


def find_table(folder: Path, name: str) -> Path | None:
    return next((file for file in sorted(folder.iterdir()) if file.name.casefold() == name), None)


def read_table(
    path: Path, columns: Sequence[str], telltales: Mapping[str, Collection[str]] | None = None
) -> list[tuple[int, dict[str, str]]]:
    """Takes any usual separator and letter case, and passes over title rows and blank rows.

    Args:
        path: The file.
        columns: The headings to read. The first is required, in the header and in every row.
        telltales: For a heading, values that show a column to be meant as that one.

    Returns:
        Each row's line number, and its cells by heading.
    """
    key = columns[0]
    try:
        text = path.read_text(encoding="utf-8-sig")
        tables = [_numbered_rows(text, separator) for separator in ",;\t|"]
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"{path} is not UTF-8 CSV ({error}); save it as 'CSV UTF-8'") from error
    headers = [
        (table, position, [cell.casefold() for cell in cells])
        for table in tables
        for position, (_, cells) in enumerate(table)
        if key in map(str.casefold, cells)
    ]
    if not headers:
        raise UserError(f"{path} has no '{key}' column; head it with {','.join(columns)}")
    table, position, header = max(headers, key=lambda found: len(set(found[2]) & set(columns)))
    for name in columns:
        if header.count(name) > 1:
            raise UserError(f"{path} has two '{name}' columns; remove one")
    body = [
        (line, cells)
        for line, cells in table[position + 1 :]
        if any(cells) and [cell.casefold() for cell in cells] != header
    ]
    if not body:
        raise UserError(f"{path} lists nothing; add rows or remove the file")
    _check_headings(path, header, [cells for _, cells in body], columns, telltales or {})
    rows = []
    for line, cells in body:
        if any(cells[len(header) :]):
            raise UserError(
                f"{path} line {line} has more cells than the header; quote its separators"
            )
        values = dict.fromkeys(columns, "")
        values |= {name: cell for name, cell in zip(header, cells, strict=False) if name in values}
        if not values[key]:
            raise UserError(f"{path} line {line} has no {key}; name a file or remove the row")
        rows.append((line, values))
    return rows


def _check_headings(
    path: Path,
    header: list[str],
    rows: list[list[str]],
    columns: Sequence[str],
    telltales: Mapping[str, Collection[str]],
) -> None:
    """Ignoring a column that the user meant would, for one, train on their test meshes."""
    for heading, cells in zip(header, itertools.zip_longest(*rows, fillvalue=""), strict=False):
        values = {cell.casefold() for cell in cells if cell}
        meant = [name for name, usual in telltales.items() if values and values <= set(usual)]
        plain = re.sub(r"[ _-]*axis[ _-]*", "", heading)
        meant = meant or difflib.get_close_matches(plain, columns[1:], n=1, cutoff=0.75)
        if meant and not set(meant) & set(header) and heading not in columns:
            raise UserError(
                f"{path} has a column '{heading}' and none named '{meant[0]}'; rename or remove it"
            )


def _numbered_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
