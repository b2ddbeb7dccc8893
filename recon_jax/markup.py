"""Tables as Markdown, CSV and LaTeX, in which a user's text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

Table = Sequence[Sequence[str]]

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
_LATEX |= {"[": "{[}", "*": "{*}"} | {sign: f"\\{sign}" for sign in "&%$#_{}"}


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$#!]", r"\\\g<0>", " ".join(text.split()))


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def markdown_table(rows: Table) -> str:
    head, *body = ([markdown_text(cell) for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))


def latex_table(rows: Table) -> str:
    """It needs no package."""
    head, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in rows)
    start = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    return "\n".join([start, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def csv_table(rows: Sequence[Sequence[str | float | None]]) -> str:
    """A quote keeps a spreadsheet from taking text for a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{c}" if isinstance(c, str) and re.match(r"\s*[=+\-@]", c) else c for c in row]
        for row in rows
    )
    return text.getvalue()


def with_margin(interval: Mapping[str, Any], digits: int, sign: str = "", mark: str = "±") -> str:
    """A mean, and the margin of its interval if it has one."""
    margin = "" if interval["margin"] is None else f" {mark} {interval['margin']:.{digits}f}"
    return f"{interval['mean']:{sign}.{digits}f}{margin}"
