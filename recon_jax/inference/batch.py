"""Reconstructs every object in a folder of pictures."""

import collections
import sys
from pathlib import Path

from tqdm import tqdm

from data_prep.errors import UserError
from data_prep.files import comparable_name
from data_prep.sources.photo_folder import Photo, list_photos
from recon_jax.inference.framer import Views
from recon_jax.inference.model import Model
from recon_jax.inference.output import Output, is_seen_picture


def find_objects(folder: Path, separate: bool) -> dict[str, Views]:
    """By name: each picture at the top, and each subfolder's together unless `separate`."""
    notes: list[str] = []
    photos = [p for p in list_photos(folder, notes) if not is_seen_picture(folder / p.file)]
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)
    groups: dict[Path, list[Photo]] = collections.defaultdict(list)
    for photo in photos:
        is_alone = separate or len(photo.file.parts) == 1
        groups[photo.file if is_alone else photo.file.parent].append(photo)
    short = {key: key.with_suffix("") if key == own[0].file else key for key, own in groups.items()}
    counts = collections.Counter(comparable_name(name.as_posix()) for name in short.values())
    objects = {}
    for key, own in groups.items():
        name = short[key] if counts[comparable_name(short[key].as_posix())] == 1 else key
        objects[name.as_posix()] = Views(
            [folder / photo.file for photo in own],
            [photo.mask and folder / photo.mask for photo in own],
            [photo.box for photo in own],
        )
    return objects


def predict_objects(
    model: Model, objects: dict[Path, Views], category: str | None, output: Output
) -> int:
    """Writes each object to its path, names those that fail, and returns how many were written."""
    written, results = 0, model.attempts(objects.values(), category)
    results_shown = tqdm(results, "predict", len(objects), leave=False, disable=None)
    for path, result in zip(objects, results_shown, strict=True):
        try:
            if isinstance(result, UserError):
                raise result
            output.write(result, path)
            written += 1
        except UserError as error:
            tqdm.write(f"Skipped {path}: {error}", sys.stderr)
    return written
