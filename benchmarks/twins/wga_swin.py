"""WGA-SWIN at the paper's settings in PyTorch: channels-last, with its fused attention."""

import functools
import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.twins import Weights, attend, layer_norm, linear

_WINDOW, _HEAD_WIDTH, _MERGER_HEADS, _NEIGHBOURS = 7, 32, 8, 15
_DECODER_HEADS = (12, 12, 12, 3)


class Twin(nn.Module):
    """(B, V, 224, 224, 4) uint8 pixels to (B, 32, 32, 32) logits."""

    def __init__(self, variables: dict) -> None:
        super().__init__()
        self.weights = Weights(variables["params"], variables["batch_stats"])
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]))
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]))
        for axes, window, sides in (2, _WINDOW, (56, 28, 14)), (3, 4, (8, 16)):
            self.register_buffer(f"offsets{axes}", _offsets(window, axes))
            for side in sides:
                self.register_buffer(f"mask{axes}_{side}", _mask(side, window, axes))

    def forward(self, pixels: Tensor) -> Tensor:
        w, (batch, views) = self.weights, pixels.shape[:2]
        rgb, alpha = (pixels / 255).split(3, dim=-1)
        background = 240 / 255
        if self.training:
            background = (225 + 30 * torch.rand(batch, 1, 1, 1, 3, device=pixels.device)) / 255
        pictures = (rgb * alpha + background * (1 - alpha) - self.mean) / self.deviation
        x = self._encode(w["encoder"], pictures.flatten(0, 1))
        for pair in range(3):
            x = self._swin(w[f"blocks_{2 * pair}"], x, 16, _WINDOW, False)
            x = _grouped(w[f"blocks_{2 * pair + 1}"], x, views)
        x = layer_norm(w["merger"]["norm"], x.reshape(batch, -1, x.shape[-1]))
        for index in range(2):
            x = _merge(w["merger"][f"block{index}"], x)
        return self._decode(w["decoder"], x)

    def _encode(self, w: Weights, pictures: Tensor) -> Tensor:
        patches = w["swin.embeddings.patch_embeddings.projection"]
        x = functional.conv2d(pictures.movedim(-1, 1), patches.kernel, patches.bias, stride=4)
        x = layer_norm(w["swin.embeddings.norm"], x.movedim(1, -1))
        for stage in range(3):
            if stage:
                merging = w[f"swin.encoder.layers.{stage - 1}.downsample"]
                x = torch.cat([x[:, r::2, c::2] for c in range(2) for r in range(2)], dim=-1)
                x = linear(merging["reduction"], layer_norm(merging["norm"], x))
            for index in range(2):
                block = w[f"swin.encoder.layers.{stage}.blocks.{index}"]
                x = self._swin(block, x, x.shape[-1] // _HEAD_WIDTH, _WINDOW, index == 1)
        return x

    def _swin(self, w: Weights, x: Tensor, heads: int, window: int, shifted: bool) -> Tensor:
        side, axes = x.shape[1], tuple(range(1, x.ndim - 1))
        shift = window // 2 if shifted and side > window else 0
        offsets = getattr(self, f"offsets{len(axes)}")
        bias = w["attention.self.relative_position_bias_table"][offsets].permute(2, 0, 1)
        y = layer_norm(w["layernorm_before"], x)
        if shift:
            y = y.roll([-shift] * len(axes), axes)
            bias = (bias + getattr(self, f"mask{len(axes)}_{side}")[:, None]).repeat(
                len(x), 1, 1, 1
            )
        y = attend(heads, *_project(w, _windows(y, window)), bias.contiguous())
        y = _grid(linear(w["attention.output.dense"], y), x.shape, window)
        return _mlp(w, x + (y.roll([shift] * len(axes), axes) if shift else y))

    def _decode(self, w: Weights, tokens: Tensor) -> Tensor:
        def read(name: str, x: Tensor, source: Tensor) -> Tensor:
            queries = linear(q[f"{name}.query"], x).expand(len(source), -1, -1)
            keys, values = (linear(q[f"{name}.{role}"], source) for role in ("key", "value"))
            return linear(q[f"{name}.attended"], attend(_DECODER_HEADS[0], queries, keys, values))

        def normalised(w: Weights, x: Tensor) -> Tensor:
            x = functional.batch_norm(x, w.mean, w.var, w.scale, w.bias, self.training)
            return x.relu().movedim(1, -1)

        q = w["queries"]
        normed = layer_norm(q["self.norm"], q.cells)
        x = q.cells + read("self", normed, normed)
        x = x + read("cross", layer_norm(q["cross.norm"], x), tokens)
        x = layer_norm(q["norm"], _mlp(q, x)).unflatten(1, (4, 4, 4))
        for stage, heads in enumerate(_DECODER_HEADS):
            if stage:
                y = functional.conv_transpose3d(x.movedim(-1, 1), w[f"up{stage}"].taps, None, 2, 1)
                x = normalised(w[f"up{stage}.norm"], y)
            y = x if stage < 2 else _windows(x, 2).reshape(len(x), *[x.shape[1] // 2] * 3, -1)
            for index in range(2):
                y = self._swin(w[f"stage{stage}"][f"block{index}"], y, heads, 4, index == 1)
            y = functional.conv3d(y.movedim(-1, 1), w[f"stage{stage}"]["conv"].kernel, padding=1)
            if stage < 2:
                x = normalised(w[f"stage{stage}.norm"], y)
            else:
                x = x + _grid(y.movedim(1, -1), x.shape, 2)
        return linear(w["logits"], x)[..., 0].float()


def dice_loss(logits: Tensor, truth: Tensor) -> Tensor:
    p, g = logits.sigmoid().flatten(1), truth.flatten(1).float()
    full = (p * g).sum(dim=1) / (p + g).sum(dim=1)
    return (1 - full - ((1 - p) * (1 - g)).sum(dim=1) / (2 - p - g).sum(dim=1)).mean()


def _grouped(w: Weights, x: Tensor, views: int) -> Tensor:
    queries, keys, values = _project(w, layer_norm(w["layernorm_before"], x))
    cells = (_windows(y, 2).unflatten(0, (-1, views, 49)) for y in (queries, keys, values))
    y = attend(16, *(y.transpose(1, 2).reshape(-1, 4 * views, 512) for y in cells))
    y = _grid(y.reshape(-1, 49, views, 4, 512).transpose(1, 2), x.shape, 2)
    signatures = functional.conv2d(
        values.movedim(-1, 1), w.signature_kernel, w.signature_bias, padding=1, groups=512
    )
    return _mlp(w, x + linear(w["attention.output.dense"], y + signatures.movedim(1, -1)))


def _merge(w: Weights, x: Tensor) -> Tensor:
    x = layer_norm(w["norm"], x)
    scores = linear(w["score"], x)
    weights = scores.float().exp()
    if x.shape[1] == 196:
        merged = x * weights / (weights + 1e-6)
    else:
        weighted = torch.cat([x * weights, weights], dim=-1)
        clusters = _clusters(x.detach().float())[..., None].expand_as(weighted)
        sums = weighted.new_zeros(len(x), 196, weighted.shape[-1]).scatter_add(
            1, clusters, weighted
        )
        merged = sums[..., :-1] / (sums[..., -1:] + 1e-6)
    projected = linear(w["query"], merged), linear(w["key"], x), linear(w["value"], x)
    attended = attend(_MERGER_HEADS, *projected, scores.reshape(len(x), 1, 1, -1))
    return _mlp(w, merged + linear(w["attended"], attended))


def _clusters(x: Tensor) -> Tensor:
    distances = torch.cdist(x, x) / x.shape[-1] ** 0.5
    density = (-distances.topk(_NEIGHBOURS, largest=False).values.square().mean(dim=-1)).exp()
    farthest = distances.amax(dim=(1, 2), keepdim=True)
    separation = torch.where(density[:, None] > density[..., None], distances, farthest).amin(
        dim=-1
    )
    centres = (density * separation).topk(196).indices
    nearest = distances.take_along_dim(centres[..., None], dim=1).argmin(dim=1)
    return nearest.scatter(1, centres, torch.arange(196, device=x.device).expand_as(centres))


def _project(w: Weights, x: Tensor) -> list[Tensor]:
    return [linear(w[f"attention.self.{role}"], x) for role in ("query", "key", "value")]


def _mlp(w: Weights, x: Tensor) -> Tensor:
    hidden = functional.gelu(linear(w["intermediate.dense"], layer_norm(w["layernorm_after"], x)))
    return x + linear(w["output.dense"], hidden)


def _windows(x: Tensor, size: int) -> Tensor:
    """(B, *grid, C) to (B × windows, sizeⁿ, C)."""
    axes = x.ndim - 2
    x = x.reshape(len(x), *[x.shape[1] // size, size] * axes, -1)
    x = x.permute(0, *range(1, 2 * axes, 2), *range(2, 2 * axes + 1, 2), -1)
    return x.reshape(-1, size**axes, x.shape[-1])


def _grid(x: Tensor, shape: torch.Size, size: int) -> Tensor:
    axes = len(shape) - 2
    x = x.reshape(shape[0], *[shape[1] // size] * axes, *[size] * axes, shape[-1])
    order = [axis for outer in range(1, axes + 1) for axis in (outer, outer + axes)]
    return x.permute(0, *order, -1).reshape(shape)


def _offsets(window: int, axes: int) -> Tensor:
    places = torch.tensor(list(itertools.product(range(window), repeat=axes)))
    digits = (places[:, None] - places + window - 1).unbind(-1)
    return functools.reduce(lambda index, digit: index * (2 * window - 1) + digit, digits)


def _mask(side: int, window: int, axes: int) -> Tensor:
    wrapped = torch.arange(side) >= side - window // 2
    kinds = _windows(
        torch.stack(torch.meshgrid(*[wrapped] * axes, indexing="ij"), -1)[None], window
    )
    return -1e4 * (kinds[:, :, None] != kinds[:, None]).any(dim=-1)
