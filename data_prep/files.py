"""Where caches live, and how outputs appear whole or not at all."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from data_prep.errors import UserError

INDEX_FILE = "recon_jax.json"  # marks a folder as a whole prepared dataset
STAGING_PREFIX = ".incomplete-"


def cache_folder() -> Path:
    """`$RECON_JAX_CACHE`, or the platform's per-user cache."""
    return Path(os.environ.get("RECON_JAX_CACHE") or platformdirs.user_cache_dir("recon_jax"))


def bucket_url(location: str | os.PathLike[str]) -> str | None:
    """As `gs://bucket/folder`, if that is what it names. `pathlib` drops one of the slashes."""
    found = re.fullmatch(r"gs:/+(.+?)/*", os.fspath(location))
    return f"gs://{found[1]}" if found else None


def find_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Relative paths, through links to folders, without hidden files or prepared datasets."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited or INDEX_FILE in names:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [
            Path(parent, name).relative_to(folder)
            for name in names
            if not name.startswith(".") and name.casefold().endswith(suffixes)
        ]
    return sorted(found)


def comparable_name(name: str) -> str:
    """One spelling for a file's name or relative path, as any system or person may write it."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").removeprefix("./")


def digest(*values: Any) -> str:
    """A hash of JSON values that is the same in every process and on every platform."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def stable_integer(*values: Any) -> int:
    """`digest` as an integer below 2⁶⁴, for seeds and rankings."""
    return int(digest(*values), 16)


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields a path at which to write a file or folder, and renames it to `target` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=target.parent))
    try:
        yield staging / target.name
        (staging / target.name).replace(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def unfinished_folder(out: Path) -> Path:
    """Where `prepare` keeps its work on a dataset until that is whole."""
    return out.resolve().parent / (STAGING_PREFIX + out.resolve().name)


def write_json(path: Path, value: Any) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_versioned_json(path: Path, newest_version: int) -> dict[str, Any]:
    """Reads the JSON file that describes a dataset or a run, refusing formats from the future."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        version = content["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged or is not recon_jax's; restore it") from error
    if version > newest_version:
        raise UserError(
            f"{path} has format {version} and this recon_jax reads up to {newest_version}; "
            "upgrade recon_jax"
        )
    return content
