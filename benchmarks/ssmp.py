"""SSMP's warm-up step and prediction at the paper's size, beside its PyTorch twin."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.clouds import cloud_pairs
from benchmarks.contest import Timed, compare, fastest, our_prediction, our_step, twin_step

CATEGORIES = tuple("abcdefghijkl")


class Work(NamedTuple):
    """A training step on `batch` objects or, if that is 0, a prediction of `objects`.

    With `encoder_only`, the twin is only ResNet-50's forward and backward pass.
    """

    batch: int = 0
    objects: int = 1
    encoder_only: bool = False

    def __str__(self) -> str:
        if not self.batch:
            return f"Prediction, {self.objects} object{'s' * (self.objects > 1)}"
        return f"Step, batch {self.batch}" + ", beside ResNet-50 alone" * self.encoder_only

    def inputs(self) -> dict[str, np.ndarray]:
        rng, objects = np.random.default_rng(0), self.batch or self.objects
        pixels = rng.integers(256, size=(objects, 1, 224, 224, 4), dtype=np.uint8)
        pixels[..., 3] = 255  # so that the sides' backgrounds cannot differ
        category = rng.integers(len(CATEGORIES), size=objects, dtype=np.int32)
        points = cloud_pairs("same", objects, 2048)[0]
        return {"pictures": pixels, "points": points, "category": category}

    def agrees(self, ours: Any, twins: Any) -> bool:
        gap = np.abs(np.float64(twins) - ours).mean()
        return self.encoder_only or gap < 0.03 * np.abs(ours).mean()


def paper_method() -> Any:
    from recon_jax.config import load_config
    from recon_jax.methods import build_method

    changes = {"encoder.weights": ""}
    return build_method(load_config("configs/ssmp.py:shapenet", changes), CATEGORIES)


def new_variables(method: Any) -> dict:
    import jax

    from recon_jax import ops

    priors = cloud_pairs("same", len(CATEGORIES), 2048)[0][:, None]
    neighbours = ops.knn(priors, priors, method.settings.prior.neighbours)[1]
    fitted = {"points": priors, "neighbours": neighbours}
    encoder = method.starting_encoder()
    return jax.device_get(method.new_network({"encoder": encoder, "priors": fitted}))


def write_weights(path: Path) -> None:
    path.write_bytes(pickle.dumps(new_variables(paper_method())))


def ours(work: Work, weights: Path) -> Timed:
    method, variables = paper_method(), pickle.loads(weights.read_bytes())
    if work.batch:
        return our_step(method, "warmup", variables, work.inputs())
    return our_prediction(method, variables, work.inputs()["pictures"])


def twin(work: Work, weights: Path, compiled: bool, device: str) -> Timed:
    import torch

    from benchmarks.twins import standardised
    from benchmarks.twins.ssmp import Twin

    inputs = work.inputs()
    model = Twin(pickle.loads(weights.read_bytes())).to(device).train(bool(work.batch))
    pixels = torch.from_numpy(inputs["pictures"][:, 0])

    def encoder_pass() -> float:
        model.zero_grad()
        loss = model.encode(standardised(pixels.to(device))).square().mean()
        loss.backward()
        return loss.item()

    if work.encoder_only:
        return encoder_pass
    if work.batch:
        optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.01, fused=True)
        return twin_step(fastest(model.loss, compiled, device), optimiser, inputs, device)
    predict = torch.no_grad(fastest(model.with_folded_norms(), compiled, device))
    return lambda: predict(pixels.to(device))[0].cpu().numpy()


if __name__ == "__main__":
    steps = [Work(2), Work(8), Work(8, encoder_only=True), Work(32)]
    compare([*steps, Work(), Work(objects=16)], write_weights, ours, twin)
