"""Writes the part of a run that is worth shipping."""

import dataclasses
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from data_prep.errors import UserError
from data_prep.files import bucket_url, staged
from recon_jax.inference.card import model_card
from recon_jax.inference.model import Model, load
from recon_jax.inference.stablehlo import write_stablehlo
from recon_jax.methods.base import RETRIEVAL
from recon_jax.training.hub import hub_url
from recon_jax.training.run_folder import ExportFolder, load_variables, save_variables

USUAL_VIEWS = 24


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    views: Sequence[int] | None = None,
    *,
    trust_code: bool = False,
) -> Model:
    """Writes a folder that `recon_jax.load` opens, and returns the run's model.

    Args:
        run: A run's folder.
        out: A new or empty folder. It appears only once it is whole.
        views: The counts of views that get a StableHLO program; by default 1 to 24.
        trust_code: Import any code of the user's that the run names.
    """
    out = Path(out).expanduser()
    if url := bucket_url(out) or hub_url(out):
        raise UserError(f"--out is {url}; give a folder, and upload that")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} already exists; choose another --out, or remove it")
    model = load(run, trust_code=trust_code)
    source, most = model.folder, model.method.most_views
    counts = range(1, min(most, USUAL_VIEWS) + 1) if views is None else sorted(set(views))
    if not all(1 <= count <= most for count in counts):
        raise UserError(f"--views is {','.join(map(str, counts))}; this model takes 1 to {most}")
    description = dataclasses.replace(
        model.description,
        config=_without_paths(model.settings.model_dump(mode="json")),
        data_folder=None,
        backgrounds_folder=None,
    )
    with staged(out.resolve()) as draft:
        target = ExportFolder(draft)
        target.describe(description)
        for file in (source.weights, source.index, source.added):
            if file.exists():
                shutil.copyfile(file, draft / file.name)
        if model.settings.encoder.frozen:
            shutil.copyfile(source.encoder, target.encoder)
        elif model.describer:
            needed = {RETRIEVAL: load_variables(source.encoder).get(RETRIEVAL, {})}
            save_variables(target.encoder, needed)
        if counts:
            write_stablehlo(model, draft / "stablehlo", counts)
        card = model_card(model, description.config, counts)
        (draft / "README.md").write_text(card, encoding="utf-8")
    return model


def _without_paths(config: Mapping[str, Any]) -> dict[str, Any]:
    """A setting that names a place on this machine keeps only its last part."""

    def cleaned(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return _without_paths(value)
        if key not in ("weights", "backgrounds", "warm_start") or not value:
            return value
        path = Path(value)
        is_repository = key == "weights" and len(path.parts) == 2 and value[0].isalnum()
        return value if hub_url(path) or (is_repository and not path.exists()) else path.name

    return {key: cleaned(key, value) for key, value in config.items()}
