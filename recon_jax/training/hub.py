"""Fetches an export from Hugging Face."""

import re
from pathlib import Path

from data_prep.errors import UserError


def hub_url(location: Path) -> str | None:
    """As `hf://OWNER/NAME`, if that is what it names. `pathlib` drops one of the slashes.

    Without that prefix, a mistyped folder could load a stranger's model of the same name.
    """
    found = re.fullmatch(r"hf:/+(.+)", location.as_posix())
    return f"hf://{found[1]}" if found else None


def hub_copy(location: Path, patterns: list[str]) -> Path | None:
    """The cached folder of those files of `hf://OWNER/NAME[@REVISION]`; None for any other path."""
    if not (url := hub_url(location)):
        return None
    import huggingface_hub

    repository, _, revision = url.removeprefix("hf://").partition("@")
    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision or None, allow_patterns=patterns
            )
        )
    except Exception as error:  # its HTTP client's errors share no base with its own
        raise UserError(
            f"{url} cannot be fetched from Hugging Face ({type(error).__name__}); "
            "check its name, and run `hf auth login` if it is private"
        ) from error
