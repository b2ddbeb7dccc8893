"""Spreads a batch, and if asked the weights, over the devices."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from data_prep.errors import UserError
from recon_jax.data.chunks import thread_count
from recon_jax.methods.base import RunSettings, TrainStage
from recon_jax.methods.compute import DeviceSettings

_AXIS = "devices"
_SPARED_CORES, _WORKERS_FOR_A_DEVICE = 2, 6


@dataclasses.dataclass(frozen=True)
class Placement:
    """Each device has a share of the batch, and either all the state or a share of that too."""

    mesh: Mesh
    settings: DeviceSettings

    @classmethod
    def on(cls, devices: Sequence[Any], settings: DeviceSettings) -> Self:
        """In the order of their processes, which is that of the processes' shares of a batch."""
        ordered = sorted(devices, key=lambda device: device.process_index)
        return cls(Mesh(np.array(ordered), (_AXIS,)), settings)

    @classmethod
    def of_stage(cls, stage: TrainStage, settings: DeviceSettings) -> Self:
        """One host uses as many devices as share the batch evenly. Several must use them all."""
        recipe, count = stage.recipe, jax.device_count()
        unit = recipe.accumulation * (count if jax.process_count() > 1 else 1)
        if recipe.batch_size % unit:
            reasons = [f"{count} devices"] * (jax.process_count() > 1)
            reasons += [f"{recipe.accumulation} accumulated parts"] * (recipe.accumulation > 1)
            raise UserError(
                f"config.{stage.name}.batch_size is {recipe.batch_size}, which does not divide "
                f"among {' and '.join(reasons)}; use {nearest_multiples(recipe.batch_size, unit)}"
            )
        at_once = recipe.batch_size // recipe.accumulation
        used = max(n for n in range(1, count + 1) if at_once % n == 0)
        return cls.on(jax.devices()[:used], settings)

    @property
    def whole(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def shardings(self, state: Any) -> Any:
        """For each array of weights or moments."""
        return jax.tree.map(self._sharding, state)

    def put(self, state: Any) -> Any:
        """Weights or moments that every process has, onto the devices."""

        def placed(leaf: Any) -> jax.Array:
            leaf = np.asarray(leaf)
            return jax.make_array_from_callback(leaf.shape, self._sharding(leaf), leaf.__getitem__)

        return jax.tree.map(placed, state)

    def gathered(self, weights: Any) -> Any:
        """Inside a jit, makes them whole on each device while they are in use."""
        if not self.settings.shard_parameters:
            return weights
        return jax.lax.with_sharding_constraint(weights, self.whole)

    def fetched(self, state: Any) -> Any:
        """Whole, in every process's own memory."""
        if self.mesh.is_multi_process:
            return jax.tree.map(lambda leaf: np.asarray(jax.device_put(leaf, self.whole)), state)
        return jax.device_get(state)

    def spread(self, batch: Any) -> Any:
        """This process's share of a batch, onto its devices."""
        by_example = NamedSharding(self.mesh, PartitionSpec(_AXIS))
        if self.mesh.is_multi_process:
            return jax.make_array_from_process_local_data(by_example, batch)
        return jax.device_put(batch, by_example)

    def _sharding(self, leaf: Any) -> NamedSharding:
        """A matrix or kernel is cut along its longest axis that divides evenly."""
        even = [axis for axis, size in enumerate(leaf.shape) if size % self.mesh.size == 0]
        if not (self.settings.shard_parameters and leaf.ndim > 1 and even):
            return self.whole
        longest = max(even, key=leaf.shape.__getitem__)
        return NamedSharding(self.mesh, PartitionSpec(*[None] * longest, _AXIS))


def nearest_multiples(size: int, unit: int) -> str:
    """As "4 or 8", for a message."""
    below = size // unit * unit
    return f"{below} or " * bool(below) + str(below + unit)


def input_workers(settings: RunSettings) -> int:
    """Threads keep up with a CPU's steps, and with a frozen encoder's cached features."""
    if settings.encoder.frozen:
        return 0
    if settings.devices.input_workers is not None:
        return settings.devices.input_workers
    spare = min(thread_count() - _SPARED_CORES, _WORKERS_FOR_A_DEVICE * jax.local_device_count())
    return spare if spare > 1 and jax.default_backend() != "cpu" else 0


def describe_devices() -> str:
    devices, processes = jax.devices(), jax.process_count()
    where = f" in {processes} processes" * (processes > 1)
    return f"{len(devices)} x {devices[0].device_kind}{where}"
