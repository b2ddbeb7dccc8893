"""The one exception that stands for a mistake the user can mend."""

import contextlib
from collections.abc import Iterator


class UserError(Exception):
    """Names the file or setting at fault and the remedy. The command line prints it as one line."""


@contextlib.contextmanager
def parsing(name: object, kind: str) -> Iterator[None]:
    """Blames the file for whatever its bad bytes lead a parser to raise."""
    try:
        yield
    except UserError:
        raise
    except FileNotFoundError as error:
        raise UserError(f"{name} does not exist") from error
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or repr(error)
        raise UserError(f"{name} is not a readable {kind} ({cause})") from error
