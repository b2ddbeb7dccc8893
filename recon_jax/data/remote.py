"""Copies a dataset from a bucket, since training reads its records many times and at random."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock
from tqdm import tqdm

from data_prep.errors import UserError
from data_prep.files import INDEX_FILE, cache_folder, digest, staged

_PARTS = ("dataset_info.json", "features.json", "recon_jax-")
_THREADS = 8


def local_copy(url: str) -> Path:
    """In the cache, where each file is fetched once for each content of the dataset."""
    from etils import epath

    remote = epath.Path(url)
    try:
        if not (remote / INDEX_FILE).exists():
            raise UserError(f"{url} is not a prepared dataset; copy all that `prepare` wrote there")
        index = (remote / INDEX_FILE).read_bytes()
        folder = cache_folder() / "datasets" / f"bucket-{digest(index.decode())}"
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            files = [file for file in remote.iterdir() if file.name.startswith(_PARTS)]
            if needed := [file for file in files if not (folder / file.name).exists()]:
                print(f"Copying {url} to {folder}", flush=True)
                with ThreadPoolExecutor(_THREADS) as threads:
                    copies = threads.map(lambda file: _fetch(file, folder / file.name), needed)
                    list(tqdm(copies, "copy", len(needed), leave=False, unit="file", disable=None))
            with staged(folder / INDEX_FILE) as draft:
                draft.write_bytes(index)
    except ImportError as error:
        raise UserError(f"{url} needs an extra: pip install 'recon-jax[gcs]'") from error
    except UserError:
        raise
    except Exception as error:  # the storage client has its own kinds, for credentials above all
        raise UserError(
            f"{url} cannot be read ({error}); check the path and credentials"
        ) from error
    return folder


def _fetch(file: Any, target: Path) -> None:
    with staged(target) as draft, file.open("rb") as source, draft.open("wb") as copy:
        shutil.copyfileobj(source, copy, 2**24)
