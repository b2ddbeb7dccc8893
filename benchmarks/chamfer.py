"""Chamfer distance with its gradient, beside PyTorch's and two k-d trees' search alone."""

from collections.abc import Callable

import jax
import numpy as np
import torch
from pykdtree.kdtree import KDTree
from scipy import spatial

from benchmarks import chamfer_gpu
from benchmarks.clouds import cloud_pairs
from benchmarks.timing import (
    against_ours,
    compile_timed,
    median_seconds,
    platform_name,
    print_header,
    print_row,
)
from benchmarks.twins import nearest
from recon_jax import metrics, ops
from recon_jax.compiling import fast_jit

_PACKAGES = ["jax", "pykdtree", "scipy", "torch"]
CASES = [
    ("cube", 32, 2048),
    ("same", 32, 2048),
    ("unlike", 32, 2048),
    ("same", 8, 300),
    ("same", 4, 10_000),
]


def with_pytorch(a: np.ndarray, b: np.ndarray) -> float:
    def mean_nearest(queries: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
        return (queries - points[nearest(queries, points)]).norm(dim=1).mean()

    x, y = torch.from_numpy(a).requires_grad_(), torch.from_numpy(b).requires_grad_()
    total = sum(mean_nearest(p, q) + mean_nearest(q, p) for p, q in zip(x, y, strict=True))
    total.backward()
    return total.item()


def with_tree(gaps: Callable[..., np.ndarray], a: np.ndarray, b: np.ndarray) -> float:
    return sum(gaps(p, q).mean() + gaps(q, p).mean() for p, q in zip(a, b, strict=True))


def compare(kind: str, batch: int, points: int) -> None:
    a, b = cloud_pairs(kind, batch, points)
    placed = jax.device_put((a, b))
    gradient = jax.value_and_grad(lambda a, b: ops.chamfer_distance(a, b).sum(), (0, 1))
    ours, costs = compile_timed(fast_jit(gradient), *placed)
    contenders = {
        "ours": lambda: jax.block_until_ready(ours(*placed))[0],
        "pykdtree": lambda: with_tree(lambda p, q: KDTree(q).query(p)[0], a, b),
        "SciPy": lambda: with_tree(
            lambda p, q: spatial.KDTree(q, balanced_tree=False).query(p, workers=-1)[0], a, b
        ),
        "PyTorch": lambda: with_pytorch(a, b),
    }
    ours_value, *others = (call() for call in contenders.values())
    np.testing.assert_allclose(others, ours_value, rtol=1e-3)
    ours_time, *peers = against_ours(median_seconds(contenders))
    print_row([f"{batch} × {points:,}, {kind}", ours_time, *costs, *peers])


def compare_scoring(points: int) -> None:
    """The score on the host, and the memory that the differentiable one would need."""
    a, b = cloud_pairs("same", 1, points)
    contenders = {
        "ours": lambda: metrics.chamfer(a[0], b[0]),
        "pykdtree": lambda: with_tree(lambda p, q: KDTree(q).query(p)[0], a, b),
        "SciPy": lambda: with_tree(lambda p, q: spatial.KDTree(q).query(p, workers=-1)[0], a, b),
    }
    np.testing.assert_allclose(contenders["ours"](), contenders["pykdtree"](), rtol=1e-4)
    _, (memory, _) = compile_timed(fast_jit(jax.grad(ops.chamfer_distance, (0, 1))), a[0], b[0])
    print_row([f"{points:,}", *against_ours(median_seconds(contenders, 3)), memory])


if __name__ == "__main__":
    if platform_name() == "gpu":
        chamfer_gpu.main()
    else:
        columns = ["Pairs × points", "Ours", "Temporaries", "Compiling"]
        print_header([*columns, "pykdtree", "SciPy", "PyTorch"], _PACKAGES)
        for case in CASES:
            compare(*case)
    columns = ["Points", "Our score on the host", "pykdtree", "SciPy"]
    print_header([*columns, "Temporaries of `ops.chamfer_distance`"], _PACKAGES[:3])
    for points in (2048, 100_000):
        compare_scoring(points)
