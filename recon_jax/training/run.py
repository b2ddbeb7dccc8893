"""A whole run: checks everything it can, then takes the method's stages in turn."""

import functools
from pathlib import Path

import jax
import numpy as np

from data_prep.files import bucket_url
from recon_jax.data.batches import Feed
from recon_jax.data.clutter import BackgroundFolder, Backgrounds
from recon_jax.data.dataset import Dataset, Row
from recon_jax.data.front_end import FrontEnd
from recon_jax.data.pictures import CachedTokens, DecodedPictures, PictureSource
from recon_jax.data.pools import Pools, choose_pools
from recon_jax.data.procedural import open_dataset
from recon_jax.data.shape_index import ShapeIndex
from recon_jax.methods import build_method, method_class
from recon_jax.methods.base import FitStage, IndexStage, Method, RunSettings, TrainStage, Variables
from recon_jax.training import indexing
from recon_jax.training.devices import describe_devices
from recon_jax.training.loop import StageLoop
from recon_jax.training.run_folder import (
    Description,
    RunFolder,
    load_index,
    load_metadata,
    load_variables,
    save_variables,
)
from recon_jax.training.validation import Validator
from recon_jax.training.warm_start import read_start, warmed


def train(settings: RunSettings, data: Path | None, workdir: Path) -> Dataset:
    """Trains into `workdir`, or resumes the same run there, and returns the dataset it used.

    Args:
        settings: From `recon_jax.config.load_config`.
        data: A prepared dataset; None is procedural furniture, if the config has a count for it.
        workdir: Nothing is written to it until the settings, data and weights have been checked.
    """
    folder, d = RunFolder(workdir), settings.data
    config = settings.model_dump(mode="json")
    folder.check_fits(config)
    dataset = open_dataset(data, d)
    truth = method_class(settings.method).truth
    pools = choose_pools(dataset, d.labelled_fraction, d.label_seed, truth, d.category)
    description = Description(
        config,
        list(pools.categories),
        dataset.location if data else None,
        dataset.fingerprint,
        saw_backgrounds=any(row.opaque for row in pools.labelled),
    )
    backgrounds = {split: Backgrounds.generated(split) for split in ("train", "validation")}
    if d.backgrounds:
        photos = BackgroundFolder(Path(d.backgrounds))
        splits = photos.splits()
        description = description.with_backgrounds(str(photos.folder), splits)
        backgrounds = {split: photos.backgrounds(split, splits) for split in splits}
    folder.check_fits_data(description)
    dataset.check_views(d.views)
    dataset.check_readable()
    method = build_method(settings, pools.categories)
    if method.retrieval and any(isinstance(stage, TrainStage) for stage in method.stages()):
        indexing.check_groups(pools.labelled)
    is_started = folder.encoder.exists()
    encoder = load_variables(folder.encoder) if is_started else method.starting_encoder()
    start = None
    if settings.warm_start and not is_started:
        start, encoder = read_start(method, encoder)

    with folder.claimed(description):
        _introduce(data, dataset, pools, settings, workdir)
        if not folder.encoder.exists():
            if start:
                save_variables(folder.start, start)
            save_variables(folder.encoder, encoder)
        _Run(method, dataset, pools, backgrounds, encoder, folder).finish()
    print(f"Kept the weights of {load_metadata(folder.weights)['origin']} in {folder.weights}")
    return dataset


def _introduce(
    data: Path | None, dataset: Dataset, pools: Pools, settings: RunSettings, workdir: Path
) -> None:
    validation = len(dataset.rows_with(pools.truth, "validation", settings.data.category))
    source = (bucket_url(data) or data) if data else "procedural furniture"
    print(
        f"Data:    {source} (choose with --data): "
        f"{len(pools.labelled):,} labelled objects in {len(pools.categories)} categories, "
        f"{len(pools.unlabelled):,} unlabelled, {validation:,} for validation"
        + ("" if validation else ", so the last weights are kept"),
        f"Devices: {describe_devices()} (choose with JAX_PLATFORMS or CUDA_VISIBLE_DEVICES)",
        f"Run:     {workdir} (choose with --workdir; the same command resumes it)",
        sep="\n",
        flush=True,
    )


class _Run:
    """Makes each input when a stage first needs it."""

    def __init__(
        self,
        method: Method,
        dataset: Dataset,
        pools: Pools,
        backgrounds: dict[str, Backgrounds],
        encoder: Variables,
        folder: RunFolder,
    ) -> None:
        self._method, self._settings, self._folder = method, method.settings, folder
        self._dataset, self._pools, self._backgrounds = dataset, pools, backgrounds
        self._done = {"encoder": encoder}
        self._front_end = FrontEnd(self._settings.encoder, encoder)
        self._describer = method.describer(encoder, self._front_end)
        self._stages = [
            s for s in method.stages() if not isinstance(s, TrainStage) or s.recipe.steps != 0
        ]

    def finish(self) -> None:
        folder = self._folder
        if all(folder.stage_result(stage.name).exists() for stage in self._stages):
            print("This run is already finished")
            return
        for stage in self._stages:
            path = folder.stage_result(stage.name)
            if not path.exists():
                save_variables(path, self._result(stage))
            self._done[stage.name] = load_variables(path)

    def _result(self, stage: TrainStage | FitStage | IndexStage) -> Variables:
        seed = self._settings.seed
        if isinstance(stage, TrainStage):
            loop = StageLoop(stage, self._feed, self._validator, self._folder, seed)
            return loop.run(self._start(stage))
        if isinstance(stage, FitStage):
            result = jax.device_get(stage.fit(self._done, self._feed.each_shape(seed)))
        else:
            result = self._index(stage)
        shapes = set(map(self._dataset.shape_row, self._pools.labelled))
        print(f"{stage.name}: fitted to {len(shapes):,} shapes", flush=True)
        return result

    def _start(self, stage: TrainStage) -> Variables:
        """A warm start is for the first stage that trains the predicting model."""
        variables = stage.start(self._done)
        predicting = (s for s in self._stages if isinstance(s, TrainStage) and s.source != "shapes")
        if self._settings.warm_start and stage is next(predicting, None):
            return warmed(self._method, variables, load_variables(self._folder.start))
        return variables

    def _index(self, stage: IndexStage) -> Variables:
        rows, describer = self._pools.labelled, self._describer
        assert describer is not None
        index = indexing.index_rows(describer, self._dataset, rows, stage.points)
        save_variables(self._folder.index, index.to_arrays())
        if stage is self._stages[-1]:  # the index is the whole model
            save_variables(self._folder.weights, {}, origin=stage.name)
            return {}
        kinds = self._settings.data.clutter_kinds
        return {"matches": indexing.training_matches(describer, index, rows, self._pictures, kinds)}

    @functools.cached_property
    def _pictures(self) -> PictureSource:
        s = self._settings
        decoded = DecodedPictures(self._dataset, s.pictures, s.data, self._backgrounds["train"])
        if s.encoder.frozen:
            return CachedTokens(decoded, self._front_end, s.encoder.name, s.data)
        return decoded

    @functools.cached_property
    def _feed(self) -> Feed:
        feed = functools.partial(Feed, self._dataset, self._pools, self._pictures)
        if self._describer is None:
            return feed(self._settings.data)
        (stage,) = (stage for stage in self._stages if isinstance(stage, IndexStage))
        matches = dict(zip(self._pools.labelled, self._done[stage.name]["matches"], strict=True))
        clouds = self._shape_index.points

        def retrieved(row: Row, view: int, cluttered: bool) -> np.ndarray:
            return clouds[matches[row][view, int(cluttered)]]

        return feed(self._settings.data, retrieved)

    @functools.cached_property
    def _validator(self) -> Validator:
        describer, held_out = self._describer, self._backgrounds["validation"]
        if describer is None:
            return Validator(self._method, self._dataset, self._front_end, held_out)

        def retrieved(pictures: jax.Array) -> np.ndarray:
            return self._shape_index.points[self._shape_index.search(describer(pictures))[0][:, 0]]

        return Validator(self._method, self._dataset, self._front_end, held_out, retrieved)

    @functools.cached_property
    def _shape_index(self) -> ShapeIndex:
        assert self._describer is not None
        return load_index(self._folder.index, self._describer.fingerprint)
