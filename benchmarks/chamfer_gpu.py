"""Chamfer distance with its gradient on a GPU, beside PyTorch's, eager and compiled."""

from collections.abc import Callable

import jax
import numpy as np
import torch

from benchmarks.clouds import cloud_pairs
from benchmarks.timing import against_ours, compile_timed, median_seconds, print_header, print_row
from recon_jax import ops

CASES = [(32, 2048), (8, 300), (4, 10_000)]


def by_products(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The fastest eager form: a matrix product finds the pairs, which alone are differentiated."""
    with torch.no_grad():
        squared = torch.baddbmm(b.square().sum(dim=2)[:, None], a, b.mT, alpha=-2)
        squared += a.square().sum(dim=2, keepdim=True)
    return matched(a, b, squared)


def by_differences(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The form that the compiler fuses, so that the distances are never stored."""
    with torch.no_grad():
        squared = sum((a[:, :, None, axis] - b[:, None, :, axis]).square() for axis in range(3))
    return matched(a, b, squared)


def matched(a: torch.Tensor, b: torch.Tensor, squared: torch.Tensor) -> torch.Tensor:
    there = a - b.take_along_dim(squared.argmin(dim=2)[..., None], dim=1)
    back = b - a.take_along_dim(squared.argmin(dim=1)[..., None], dim=1)
    return (there.norm(dim=2).mean(dim=1) + back.norm(dim=2).mean(dim=1)).sum()


def compare(batch: int, points: int) -> None:
    clouds = cloud_pairs("same", batch, points)
    placed, tensors = (
        jax.device_put(clouds),
        [torch.tensor(c).cuda().requires_grad_() for c in clouds],
    )
    gradient = jax.value_and_grad(lambda a, b: ops.chamfer_distance(a, b).sum(), (0, 1))
    ours, costs = compile_timed(jax.jit(gradient), *placed)

    def with_gradient(distance: Callable[..., torch.Tensor]) -> float:
        total = distance(*tensors)
        torch.autograd.grad(total, tensors)
        return total.item()

    compiled = torch.compile(by_differences, mode="reduce-overhead", dynamic=False)
    contenders = {
        "ours": lambda: float(ours(*placed)[0]),
        "eager": lambda: with_gradient(by_products),
        "compiled": lambda: with_gradient(compiled),
    }
    ours_value, *others = (call() for call in contenders.values())
    np.testing.assert_allclose(others, ours_value, rtol=1e-3)
    ours_time, *peers = against_ours(median_seconds(contenders, 3))
    print_row([f"{batch} × {points:,}", ours_time, *costs, *peers])


def main() -> None:
    columns = ["Pairs × points", "Ours", "Temporaries", "Compiling"]
    print_header([*columns, "PyTorch", "PyTorch, compiled"], ["jax", "torch"])
    for case in CASES:
        compare(*case)
