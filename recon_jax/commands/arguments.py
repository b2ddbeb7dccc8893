"""Values and options that several commands take."""

import argparse
import contextlib
import re
from pathlib import Path
from typing import Any

from data_prep.errors import UserError

SPLITS = ("train", "validation", "test")
_ADDRESS = re.compile(r"[^/\s]+:\d{1,5}")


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


def add_hosts(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several processes, each of which runs this same command")
    group.add_argument(
        "--distributed", action="store_true", help="find them from Slurm, Open MPI or a TPU slice"
    )
    group.add_argument("--coordinator", help="or name the first one's HOST:PORT")
    group.add_argument("--processes", type=int, help="with how many there are")
    group.add_argument("--process", type=int, help="and this one's number, from 0")


def joined_hosts(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """Connects to any other processes, before JAX first uses a device."""
    address, count, number = given = arguments.coordinator, arguments.processes, arguments.process
    is_named = given != (None, None, None)
    if not (is_named or arguments.distributed):
        return contextlib.nullcontext()
    if is_named and (None in given or not 0 <= number < count or not _ADDRESS.fullmatch(address)):
        raise UserError(
            "give --coordinator HOST:PORT, --processes COUNT, and --process from 0 to COUNT - 1"
        )
    from recon_jax import hosts

    hosts.join(*given)
    return hosts.one_voice()


def add_axes(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--up", default="", help="the files' axis that points up (y)")
    parser.add_argument("--front", default="", help="the one out of their front (z; -y if up is z)")
