"""WGA-SWIN's training step and prediction at the paper's size, beside its PyTorch twin."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.contest import Timed, compare, fastest, our_prediction, our_step, twin_step


class Work(NamedTuple):
    """A training step on `batch` objects or, if that is 0, a prediction of one."""

    views: int
    batch: int = 0
    keeps_activations: bool = False

    def __str__(self) -> str:
        views = f"{self.views} view{'s' * (self.views > 1)}"
        kept = ", not rematerialised" * self.keeps_activations
        return f"Step, {self.batch} × {views}{kept}" if self.batch else f"Prediction, {views}"

    def inputs(self) -> dict[str, np.ndarray]:
        rng, objects = np.random.default_rng(0), self.batch or 1
        pixels = rng.integers(256, size=(objects, self.views, 224, 224, 4), dtype=np.uint8)
        pixels[..., 3] = 255  # so that the sides' random backgrounds cannot differ
        return {"pictures": pixels, "voxels": rng.random((objects, 32, 32, 32)) < 0.2}

    def agrees(self, ours: Any, twins: Any) -> bool:
        return np.abs(np.float64(twins) - ours).mean() < (0.001 if self.batch else 0.03)


def paper_method(rematerialise: bool | None = None) -> Any:
    from recon_jax.config import load_config
    from recon_jax.methods import build_method

    changes = {"encoder.weights": "", "model.rematerialise": rematerialise}
    settings = load_config("configs/wga_swin.py:shapenet", changes)
    return build_method(settings, ("object",))


def write_weights(path: Path) -> None:
    import jax

    method = paper_method()
    variables = method.new_network({"encoder": method.starting_encoder(), "mean_shapes": {}})
    path.write_bytes(pickle.dumps(jax.device_get(variables)))


def ours(work: Work, weights: Path) -> Timed:
    method = paper_method(False if work.keeps_activations else None)
    variables = pickle.loads(weights.read_bytes())
    if work.batch:
        return our_step(method, "train", variables, work.inputs())
    return our_prediction(method, variables, work.inputs()["pictures"])


def twin(work: Work, weights: Path, compiled: bool, device: str) -> Timed:
    import torch

    from benchmarks.twins.wga_swin import Twin, dice_loss

    inputs = work.inputs()
    model = Twin(pickle.loads(weights.read_bytes())).to(device).train(bool(work.batch))
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0.01, fused=True)

    def forward(pictures: torch.Tensor, voxels: torch.Tensor | None = None) -> torch.Tensor:
        logits = model(pictures)
        return logits > 0 if voxels is None else dice_loss(logits, voxels)

    run = fastest(forward, compiled, device)

    @torch.no_grad()
    def predict() -> np.ndarray:
        return run(torch.from_numpy(inputs["pictures"]).to(device)).cpu().numpy()

    return twin_step(run, optimiser, inputs, device) if work.batch else predict


if __name__ == "__main__":
    compare(
        [Work(3, 2, keeps_activations=True), Work(3, 16), *map(Work, (1, 8, 20))],
        write_weights,
        ours,
        twin,
    )
