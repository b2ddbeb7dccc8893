"""WGA-SWIN's training step and prediction at the paper's size, beside its PyTorch twin.

On a GPU ours computes in bfloat16.
"""

import argparse
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.contest import Timed, compare, our_step, twin_step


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

    def agrees(self, ours: Any, twins: Any) -> bool:
        return np.abs(np.float64(twins) - ours).mean() < (0.001 if self.batch else 0.03)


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


def ours(work: Work, weights: Path) -> Timed:
    from recon_jax.data.front_end import FrontEnd
    from recon_jax.inference.predictor import Predictor

    method, inputs = paper_method(), work.inputs()
    variables = pickle.loads(weights.read_bytes())
    if work.batch:
        return our_step(method, variables, inputs)
    predictor = Predictor(method, variables, FrontEnd(method.settings.encoder, {}))
    return lambda: next(predictor(inputs["pictures"], [None], [work.views])).prediction.voxels


def twin(work: Work, weights: Path, compiled: bool, device: str) -> Timed:
    import torch

    from benchmarks.twins.wga_swin import Twin, dice_loss

    inputs = work.inputs()
    torch.backends.cudnn.benchmark = True
    model = Twin(pickle.loads(weights.read_bytes())).to(device).train(bool(work.batch))
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0.01, fused=True)

    def forward(pictures: torch.Tensor, voxels: torch.Tensor | None = None) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=compiled):
            logits = model(pictures)
        return logits > 0 if voxels is None else dice_loss(logits, voxels)

    run = torch.compile(forward, mode="reduce-overhead") if compiled else forward

    @torch.no_grad()
    def predict() -> np.ndarray:
        return run(torch.from_numpy(inputs["pictures"]).to(device)).cpu().numpy()

    return twin_step(run, optimiser, inputs, device) if work.batch else predict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="*", default=[16], help="of a 3-view step")
    parser.add_argument(
        "--views", type=int, nargs="*", default=[1, 3, 8, 20], help="to predict from"
    )
    arguments = parser.parse_args()
    works = [Work(3, batch) for batch in arguments.batches] + list(map(Work, arguments.views))
    compare(works, write_weights, ours, twin)


if __name__ == "__main__":
    main()
