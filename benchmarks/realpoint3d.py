"""RealPoint3D's training step, prediction and retrieval at the paper's size, beside its twin.

The weights and the index's features are random, which does not change the time.
"""

import functools
import pickle
import types
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.clouds import cloud_pairs
from benchmarks.contest import Counted, Timed, compare, fastest, our_step, twin_step

_TITLES = {
    "step": "Step, batch {0.batch}",
    "new": "Network, given a match not seen before",
    "given": "Network, given a match seen before",
    "whole": "Whole prediction, {0.shapes:,} shapes",
}


class Work(NamedTuple):
    kind: str
    batch: int = 0
    shapes: int = 3

    def __str__(self) -> str:
        return _TITLES[self.kind].format(self)

    def inputs(self) -> dict[str, np.ndarray]:
        objects = self.batch or 1
        pixels = np.random.default_rng(0).integers(256, size=(objects, 1, 128, 128, 4), dtype="u1")
        pixels[..., 3] = 255
        points, retrieved = cloud_pairs("unlike", objects, 1024)
        return {"pictures": pixels, "points": points, "retrieved": retrieved}

    def features(self) -> np.ndarray:
        """(shapes, 1, 4096) float16, of about length 1."""
        rng = np.random.default_rng(0)
        return (rng.random((self.shapes, 1, 4096), np.float32) / 37).astype(np.float16)

    def agrees(self, ours: Any, twins: Any) -> bool:
        return np.abs(np.float64(twins) - ours).mean() < 0.02 * np.abs(ours).mean()


def paper_method() -> Any:
    from recon_jax.config import load_config
    from recon_jax.methods import build_method

    # Without jitter the two sides' first losses can be compared; it costs next to nothing.
    changes = {"retrieval.encoder.weights": "", "branch.jitter": 0.0}
    return build_method(load_config("configs/realpoint3d.py:shapenet", changes), ("object",))


def write_weights(path: Path) -> None:
    import jax

    method = paper_method()
    path.write_bytes(pickle.dumps(jax.device_get(method.new_network({"encoder": {}}))))
    path.with_suffix(".vgg").write_bytes(pickle.dumps(jax.device_get(method.starting_encoder())))


def read_vgg(work: Work, weights: Path) -> dict:
    return pickle.loads(weights.with_suffix(".vgg").read_bytes()) if work.kind == "whole" else {}


def ours(work: Work, weights: Path) -> Timed:
    from benchmarks.operation_counts import count_operations
    from recon_jax.data.front_end import FrontEnd
    from recon_jax.data.shape_index import Name, ShapeIndex
    from recon_jax.inference.predictor import RetrievingPredictor

    method, inputs, variables = paper_method(), work.inputs(), pickle.loads(weights.read_bytes())
    if work.batch:
        return our_step(method, "train", variables, inputs)
    pixels, front_end = inputs["pictures"], FrontEnd(method.settings.encoder, {})
    vgg = read_vgg(work, weights)
    unused = types.SimpleNamespace(variables={}, apply=None)
    describer = method.describer(vgg, front_end) if vgg else unused
    names = [Name(str(number), "object", str(number)) for number in range(work.shapes)]
    clouds = np.broadcast_to(inputs["retrieved"], (work.shapes, 1024, 3))
    index = ShapeIndex(names, work.features(), clouds, "", 137)
    predictor = RetrievingPredictor(method, variables, front_end, describer)
    predictor.use(index)

    def given() -> np.ndarray:
        if work.kind == "new":
            predictor.use(index)  # which forgets the shapes seen
        return predictor.given(pixels, np.zeros(1, int)).points

    pictures, cloud = np.asarray(front_end(pixels)), inputs["retrieved"]
    operations = count_operations(method.reconstruct, variables, pictures, cloud)
    if work.kind != "new":
        operations -= count_operations(method.encode_shapes, variables, cloud)
    if work.kind != "whole":
        return Counted(given, operations)
    operations += count_operations(describer.apply, vgg["retrieval"], pictures)
    operations += 2 * index.features.size
    return Counted(lambda: next(predictor(pixels, [None], [1])).prediction.points, operations)


def twin(work: Work, weights: Path, compiled: bool, device: str) -> Timed:
    import torch
    from torch.nn import functional

    from benchmarks.twins import chamfer, standardised
    from benchmarks.twins.realpoint3d import VGG, Twin

    inputs = work.inputs()
    model = Twin(pickle.loads(weights.read_bytes())).to(device).train(bool(work.batch))
    generate, encode_shape = (fastest(f, compiled, device) for f in (model, model.encode_shape))

    def loss(pictures: torch.Tensor, points: torch.Tensor, retrieved: torch.Tensor) -> torch.Tensor:
        found = generate(standardised(pictures[:, 0]), encode_shape(retrieved))
        return 1000 * chamfer(found.float(), points, squared=True) + model.penalty()

    if work.batch:
        return twin_step(loss, torch.optim.Adam(model.parameters(), fused=True), inputs, device)
    cloud = torch.from_numpy(inputs["retrieved"]).to(device)
    code = functools.cache(lambda number: encode_shape(cloud).clone())
    if variables := read_vgg(work, weights):
        describe = fastest(VGG.on(variables["retrieval"]["params"]).to(device), compiled, device)
        features = torch.from_numpy(work.features()[:, 0]).to(device).float()

    @torch.no_grad()
    def predict() -> np.ndarray:
        picture, number = standardised(torch.from_numpy(inputs["pictures"][:, 0]).to(device)), 0
        if variables:
            feature = describe(functional.interpolate(picture, 224, mode="bilinear")).float()
            best = (features @ functional.normalize(feature)[0]).topk(3)
            number = int(best.indices[0])
        if work.kind == "new":
            code.cache_clear()
        return generate(picture, code(number)).float().cpu().numpy()

    return predict


if __name__ == "__main__":
    works = [Work("step", 4), Work("step", 32), Work("given"), Work("new")]
    works += [Work("whole", shapes=count) for count in (500, 50_000)]
    compare(works, write_weights, ours, twin)
