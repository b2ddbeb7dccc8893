"""A whole run: checks everything it can, then takes the method's stages in turn."""

from pathlib import Path

import jax

from recon_jax.data.batches import Feed
from recon_jax.data.dataset import Dataset
from recon_jax.data.front_end import FrontEnd
from recon_jax.data.pictures import CachedTokens, DecodedPictures, PictureSource
from recon_jax.data.pools import Pools, choose_pools
from recon_jax.data.procedural import open_dataset
from recon_jax.methods import build_method, method_class
from recon_jax.methods.base import FitStage, Method, RunSettings, Variables
from recon_jax.training.devices import describe_devices
from recon_jax.training.loop import StageLoop
from recon_jax.training.run_folder import (
    Description,
    RunFolder,
    load_metadata,
    load_variables,
    save_variables,
)
from recon_jax.training.validation import Validator


def train(settings: RunSettings, data: Path | None, workdir: Path) -> Dataset:
    """Trains into `workdir`, or resumes the same run there, and returns the dataset it used.

    Args:
        settings: From `recon_jax.config.load_config`.
        data: A prepared dataset; None is procedural furniture, if the config has a count for it.
        workdir: Nothing is written to it until the settings, data and weights have been checked.
    """
    folder = RunFolder(workdir)
    config = settings.model_dump(mode="json")
    folder.check_fits(config)
    dataset = open_dataset(data, settings.data)
    folder.check_fits(config, dataset.fingerprint)
    truth = method_class(settings.method).truth
    pools = choose_pools(dataset, settings.data.labelled_fraction, settings.data.label_seed, truth)
    dataset.check_views(settings.data.views)
    dataset.check_readable()
    method = build_method(settings, pools.categories)
    is_started = folder.encoder.exists()
    encoder = load_variables(folder.encoder) if is_started else method.starting_encoder()

    place = str(dataset.folder) if data else None
    with folder.claimed(Description(config, list(pools.categories), place, dataset.fingerprint)):
        _introduce(data, dataset, pools, workdir)
        if not folder.encoder.exists():
            save_variables(folder.encoder, encoder)
        _run_stages(method, dataset, pools, encoder, folder)
    print(f"Kept the weights of {load_metadata(folder.weights)['origin']} in {folder.weights}")
    return dataset


def _introduce(data: Path | None, dataset: Dataset, pools: Pools, workdir: Path) -> None:
    validation = len(dataset.rows_with(pools.truth, "validation"))
    print(
        f"Data:    {data or 'procedural furniture'} (choose with --data): "
        f"{len(pools.labelled):,} labelled objects in {len(pools.categories)} categories, "
        f"{len(pools.unlabelled):,} unlabelled, {validation:,} for validation"
        + ("" if validation else ", so the last weights are kept"),
        f"Devices: {describe_devices()} (choose with JAX_PLATFORMS or CUDA_VISIBLE_DEVICES)",
        f"Run:     {workdir} (choose with --workdir; the same command resumes it)",
        sep="\n",
        flush=True,
    )


def _run_stages(
    method: Method, dataset: Dataset, pools: Pools, encoder: Variables, folder: RunFolder
) -> None:
    settings = method.settings
    stages = [s for s in method.stages() if isinstance(s, FitStage) or s.recipe.steps != 0]
    if all(folder.stage_result(stage.name).exists() for stage in stages):
        print("This run is already finished")
        return
    front_end = FrontEnd(settings.encoder, encoder)
    pictures: PictureSource = DecodedPictures(dataset, settings.pictures, settings.data)
    if settings.encoder.frozen:
        pictures = CachedTokens(
            dataset, settings.pictures, front_end, settings.encoder.name, settings.data
        )
    feed = Feed(dataset, pools, pictures, settings.data)
    validator = Validator(method, dataset, front_end)

    done = {"encoder": encoder}
    for stage in stages:
        path = folder.stage_result(stage.name)
        if not path.exists():
            if isinstance(stage, FitStage):
                result = jax.device_get(stage.fit(done, feed.each_shape(settings.seed)))
                print(f"{stage.name}: fitted to {len(pools.labelled):,} shapes", flush=True)
            else:
                result = StageLoop(stage, feed, validator, folder, settings.seed).run(done)
            save_variables(path, result)
        done[stage.name] = load_variables(path)
