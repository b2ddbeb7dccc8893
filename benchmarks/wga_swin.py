"""WGA-SWIN's training step and prediction at the paper's size, beside its PyTorch twin.

A step runs from pixels on the host through AdamW; a prediction, from them to a grid on the host.
On a GPU ours computes in bfloat16, and the twin also runs under `torch.compile` in bfloat16.
"""

import argparse
import os
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from benchmarks.timing import gpu_name, print_header, print_row
from benchmarks.workers import Worker, measure
from recon_jax.huge_pages import HUGE_PAGES


class Work(NamedTuple):
    """A training step on `batch` objects or, if that is 0, a prediction of one."""

    views: int
    batch: int = 0

    def __str__(self) -> str:
        views = f"{self.views} view{'s' * (self.views > 1)}"
        return f"Step, {self.batch} × {views}" if self.batch else f"Prediction, {views}"

    def inputs(self) -> dict[str, np.ndarray]:
        rng, objects = np.random.default_rng(0), self.batch or 1
        pixels = rng.integers(256, size=(objects, self.views, 224, 224, 4), dtype=np.uint8)
        pixels[..., 3] = 255  # so that the sides' random backgrounds cannot differ
        return {"pictures": pixels, "voxels": rng.random((objects, 32, 32, 32)) < 0.2}


def paper_method() -> Any:
    from recon_jax.config import load_config
    from recon_jax.methods import build_method

    settings = load_config("configs/wga_swin.py:shapenet", {"encoder.weights": ""})
    return build_method(settings, ("object",))


def write_weights(path: Path) -> Callable[[], None]:
    import jax

    method = paper_method()
    variables = method.new_network({"encoder": method.starting_encoder(), "mean_shapes": {}})
    path.write_bytes(pickle.dumps(jax.device_get(variables)))
    return lambda: None


def read_late(advance: Callable[[], Any], on_gpu: bool) -> Callable[[], float]:
    """On a GPU, queues a step before reading the last one's loss, as the training loop does."""
    pending = [advance()] if on_gpu else []

    def step() -> float:
        pending.append(advance())
        return float(pending.pop(0))

    return step


def ours(work: Work, weights: Path) -> Callable[[], Any]:
    import jax

    from recon_jax.data.augment import PixelAugmenter
    from recon_jax.data.front_end import FrontEnd
    from recon_jax.inference.predictor import Predictor
    from recon_jax.training.devices import place
    from recon_jax.training.step import Stepper

    method, inputs = paper_method(), work.inputs()
    variables = pickle.loads(weights.read_bytes())
    if not work.batch:
        predictor = Predictor(method, variables, FrontEnd(method.settings.encoder, {}))
        return lambda: next(predictor(inputs["pictures"], np.zeros(1, int), [work.views])).voxels
    stepper = Stepper(method.stages()[-1], PixelAugmenter("background"), 0, 30_000)
    placement = place(work.batch)
    state = stepper.placed_start(variables, placement)
    step = stepper.compiled(state, inputs, placement)

    def advance() -> jax.Array:
        nonlocal state
        state, metrics = step(state, jax.device_put(inputs, placement.batch))
        return metrics["loss"]

    return read_late(advance, jax.default_backend() == "gpu")


def twin(work: Work, weights: Path, compiled: bool, device: str) -> Callable[[], Any]:
    import torch

    from benchmarks.twins import Later
    from benchmarks.twins.wga_swin import Twin, dice_loss

    inputs = work.inputs()
    torch.backends.cudnn.benchmark = True
    model = Twin(pickle.loads(weights.read_bytes())).to(device).train(bool(work.batch))
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0.01, fused=True)

    batch = {name: torch.from_numpy(x) for name, x in inputs.items()}
    if device == "cuda":
        batch = {name: x.pin_memory() for name, x in batch.items()}

    def forward(pictures: torch.Tensor, voxels: torch.Tensor | None = None) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=compiled):
            logits = model(pictures)
        return logits > 0 if voxels is None else dice_loss(logits, voxels)

    run = torch.compile(forward, mode="reduce-overhead") if compiled else forward

    def advance() -> Later:
        optimiser.zero_grad()
        loss = run(**{name: x.to(device, non_blocking=True) for name, x in batch.items()})
        loss.backward()
        optimiser.step()
        return Later(loss)

    @torch.no_grad()
    def predict() -> np.ndarray:
        return run(torch.from_numpy(inputs["pictures"]).to(device)).cpu().numpy()

    return read_late(advance, device == "cuda") if work.batch else predict


def start(work: Work, weights: Path, sides: dict[str, tuple]) -> dict[str, Worker]:
    """Every side's step gets huge pages, as `recon-jax train` does. Predictions get none."""
    with mock.patch.dict(os.environ, HUGE_PAGES if work.batch else {}):
        return {name: Worker(build, work, weights, *rest) for name, (build, *rest) in sides.items()}


def report(work: Work, workers: dict[str, Worker]) -> None:
    found = measure(workers)
    own, cells = found["Ours"], []
    for name, each in found.items():
        agreement = 1 - np.abs(np.float64(each.first_result) - own.first_result).mean()
        assert agreement > (0.999 if work.batch else 0.97), (name, agreement)
        ratio = "" if each is own else f" ({each.seconds / own.seconds:.1f}×)"
        cells.append(f"{1000 * each.seconds:,.1f} ms{ratio}, {each.gibibytes:.2f} GiB")
    print_row([work, *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="*", default=[16], help="of a 3-view step")
    parser.add_argument(
        "--views", type=int, nargs="*", default=[1, 3, 8, 20], help="to predict from"
    )
    arguments = parser.parse_args()
    works = [Work(3, batch) for batch in arguments.batches] + list(map(Work, arguments.views))
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    device = "cuda" if gpu_name() else "cpu"
    sides: dict[str, tuple] = {"Ours": (ours,), "Twin": (twin, False, device)}
    if gpu_name():
        sides["Twin, compiled in bfloat16"] = twin, True, device
    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch, "weights")
        measure({"weights": Worker(write_weights, weights)}, rounds=1)
        print_header(["Work", *sides], ["jax", "torch"])
        started: Any = (start(work, weights, sides) for work in works)
        if gpu_name():  # its host has the cores to compile everything at once, before any timing
            started = list(started)
            for workers in started:
                for worker in workers.values():
                    worker.started.result()
        for work, workers in zip(works, started, strict=True):
            report(work, workers)


if __name__ == "__main__":
    main()
