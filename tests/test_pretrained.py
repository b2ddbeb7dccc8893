"""The encoders against PyTorch's, with the published weights."""

import re

import jax
import numpy as np
import pytest

from recon_jax.nn.dinov2 import DinoV2Small
from recon_jax.nn.encoders import EncoderSettings

pytestmark = pytest.mark.slow
PEERS = "needs the `peers` extra"


def checkpoint(repository):
    from huggingface_hub import errors, hf_hub_download

    try:
        return hf_hub_download(repository, "model.safetensors")
    except errors.LocalEntryNotFoundError:
        pytest.skip(f"{repository} cannot be downloaded here")


def assert_matches(module, variables, train, pictures, expected):
    with jax.default_matmul_precision("highest"):
        found, _ = jax.jit(lambda v, x: module.apply(v, x, train, mutable="batch_stats"))(
            variables, pictures
        )
    expected = expected.detach().numpy().reshape(found.shape)
    assert np.abs(found - expected).max() < 1e-4 * np.abs(expected).max()


def in_transformers(name):
    name = re.sub(r"^conv1", "embedder.embedder.convolution", name)
    name = re.sub(r"^bn1", "embedder.embedder.normalization", name)
    name = re.sub(r"^layer(\d)", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers", name)
    name = re.sub(r"conv(\d)", lambda m: f"layer.{int(m[1]) - 1}.convolution", name)
    name = re.sub(r"bn(\d)", lambda m: f"layer.{int(m[1]) - 1}.normalization", name)
    return name.replace("downsample.0", "shortcut.convolution").replace(
        "downsample.1", "shortcut.normalization"
    )


@pytest.mark.parametrize(
    ("name", "repository"),
    [("resnet18", "timm/resnet18.a1_in1k"), ("resnet50", "timm/resnet50.tv_in1k")],
)
def test_resnets_match_pytorch(name, repository):
    torch = pytest.importorskip("torch", reason=PEERS)
    transformers = pytest.importorskip("transformers", reason=PEERS)
    from safetensors.torch import load_file

    basic = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    peer = transformers.ResNetModel(
        transformers.ResNetConfig(**basic if name == "resnet18" else {})
    )
    tensors = load_file(checkpoint(repository))
    peer.load_state_dict(
        {in_transformers(n): t for n, t in tensors.items() if not n.startswith("fc.")}
    )
    encoder = EncoderSettings(name=name, weights=repository, frozen=False)
    variables = encoder.starting_variables(224, 0)
    pictures = np.random.default_rng(0).normal(size=(4, 224, 224, 3)).astype(np.float32)
    for train in (False, True):
        expected = peer.train(train)(torch.tensor(pictures).permute(0, 3, 1, 2)).pooler_output
        assert_matches(encoder.module(), variables, train, pictures, expected)


@pytest.mark.parametrize("size", [112, 224])
def test_dinov2_matches_pytorch(size):
    torch = pytest.importorskip("torch", reason=PEERS)
    transformers = pytest.importorskip("transformers", reason=PEERS)
    from safetensors.torch import load_file

    path = checkpoint("facebook/dinov2-small")
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    peer = transformers.Dinov2Model.from_pretrained(None, config=config, state_dict=load_file(path))
    variables = EncoderSettings(name="dinov2_small", weights=path, frozen=True).starting_variables(
        size, 0
    )
    pictures = np.random.default_rng(0).normal(size=(2, size, size, 3)).astype(np.float32)
    tokens = peer.eval()(torch.tensor(pictures).permute(0, 3, 1, 2)).last_hidden_state
    assert_matches(DinoV2Small(grid=None), variables, False, pictures, tokens)
    patches = tokens[:, 1:].mT.reshape(2, 384, size // 14, -1)
    pooled = torch.nn.functional.adaptive_avg_pool2d(patches, 4).flatten(2).mT
    assert_matches(DinoV2Small(), variables, False, pictures, torch.cat([tokens[:, :1], pooled], 1))
