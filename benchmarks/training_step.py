"""SSMP's whole warm-up step at the paper's size, beside PyTorch's ResNet-50 alone.

Each side runs in its own process, for its own peak memory, and both on huge pages as
`recon-jax train` does.
"""

import argparse
import os
from collections.abc import Callable

import numpy as np

from benchmarks.timing import print_header, print_row
from benchmarks.workers import Worker, measure
from recon_jax.huge_pages import HUGE_PAGES


def ssmp_step(batch_size: int) -> Callable[[], object]:
    """Augmentation, the network, its losses, their gradient and AdamW, from random weights."""
    import jax

    from recon_jax import ops
    from recon_jax.config import load_config
    from recon_jax.data.augment import PixelAugmenter
    from recon_jax.methods import build_method
    from recon_jax.training.devices import place
    from recon_jax.training.step import Stepper

    settings = load_config("configs/ssmp.py:shapenet", {"encoder.weights": ""})
    size, rng = settings.pictures.size, np.random.default_rng(0)
    (stage,) = (
        s for s in build_method(settings, tuple("abcdefghijkl")).stages() if s.name == "warmup"
    )
    stepper, placement = Stepper(stage, PixelAugmenter(), 0, 5000), place(batch_size)
    priors = rng.random((12, 1, 2048, 3), np.float32) - 0.5
    neighbours = ops.knn(priors, priors, settings.prior.neighbours)[1]
    done = {
        "encoder": settings.encoder.starting_variables(size, 0),
        "priors": {"points": priors, "neighbours": neighbours},
    }
    state = stepper.placed_start(stage.start(done), placement)
    batch = {
        "pictures": rng.integers(256, size=(batch_size, 1, size, size, 4), dtype=np.uint8),
        "points": rng.random((batch_size, 2048, 3), np.float32) - 0.5,
        "category": rng.integers(12, size=batch_size, dtype=np.int32),
    }
    step = stepper.compiled(state, batch, placement)

    def advance() -> None:
        nonlocal state
        state, metrics = jax.block_until_ready(step(state, jax.device_put(batch, placement.batch)))
        assert np.isfinite(metrics["loss"])

    return advance


def pytorch_resnet(batch_size: int) -> Callable[[], object]:
    """Forward and backward, channels-last."""
    import torch
    from transformers import ResNetConfig, ResNetModel

    model = ResNetModel(ResNetConfig()).train().to(memory_format=torch.channels_last)
    pictures = torch.randn(batch_size, 3, 224, 224).to(memory_format=torch.channels_last)

    def advance() -> None:
        model.zero_grad()
        model(pictures).pooler_output.square().mean().backward()

    return advance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batch_sizes", type=int, nargs="*", default=[8, 2, 32])
    os.environ.update(HUGE_PAGES | os.environ, JAX_PLATFORMS="cpu")
    print_header(["Batch", "SSMP's step", "PyTorch's ResNet-50", "Time ratio"], ["jax", "torch"])
    for batch_size in parser.parse_args().batch_sizes:
        sides = {"ours": ssmp_step, "peer": pytorch_resnet}
        ours, peer = measure({n: Worker(build, batch_size) for n, build in sides.items()}).values()
        cells = (f"{side.seconds:.2f} s, {side.gibibytes:.2f} GiB" for side in (ours, peer))
        print_row([batch_size, *cells, f"{ours.seconds / peer.seconds:.2f}"])
