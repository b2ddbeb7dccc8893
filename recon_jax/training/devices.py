"""Spreads a batch over the devices."""

from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


class Placement(NamedTuple):
    """Data parallelism: every device holds the whole state and a share of the batch."""

    state: NamedSharding
    batch: NamedSharding


def place(batch_size: int) -> Placement:
    """Uses as many devices as can share the batch evenly."""
    devices = jax.devices()
    count = max(n for n in range(1, len(devices) + 1) if batch_size % n == 0)
    mesh = Mesh(np.array(devices[:count]), ("batch",))
    return Placement(
        NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch"))
    )


def describe_devices() -> str:
    devices = jax.devices()
    return f"{len(devices)} x {devices[0].device_kind}"
