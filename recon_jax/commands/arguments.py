"""Values and options that several commands take."""

import argparse
from pathlib import Path
from typing import Any

SPLITS = ("train", "validation", "test")


def path(text: str) -> Path:
    """Expands `~`, which shells leave alone after `--data=`."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def counts(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as 1,3,8")
    return sorted({int(part) for part in text.split(",")})


def add_model(parser: argparse.ArgumentParser, about: str, **options: Any) -> None:
    parser.add_argument("run", type=path, help=about, **options)
    parser.add_argument(
        "--trust-code", action="store_true", help="import any code of your own that it names"
    )


def add_axes(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--up", default="", help="the files' axis that points up (y)")
    parser.add_argument("--front", default="", help="the one out of their front (z; -y if up is z)")
