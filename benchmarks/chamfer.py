"""Chamfer distance with its gradient, beside PyTorch's and two k-d trees' search alone."""

from collections.abc import Callable

import jax
import numpy as np
import torch
from pykdtree.kdtree import KDTree
from scipy import spatial

from benchmarks.clouds import cloud_pairs
from benchmarks.timing import against_ours, median_seconds, print_header, print_row
from benchmarks.twins import nearest
from recon_jax import ops
from recon_jax.compiling import fast_jit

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
    ours, wide = (jit(gradient).lower(*placed).compile() for jit in (jax.jit, fast_jit))
    contenders = {
        "ours": lambda: jax.block_until_ready(ours(*placed))[0],
        "wide": lambda: jax.block_until_ready(wide(*placed))[0],
        "pykdtree": lambda: with_tree(lambda p, q: KDTree(q).query(p)[0], a, b),
        "SciPy": lambda: with_tree(
            lambda p, q: spatial.KDTree(q, balanced_tree=False).query(p, workers=-1)[0], a, b
        ),
        "PyTorch": lambda: with_pytorch(a, b),
    }
    ours_value, *others = (call() for call in contenders.values())
    np.testing.assert_allclose(others, ours_value, rtol=1e-3)
    memory = f"{ours.memory_analysis().temp_size_in_bytes / 2**20:.1f} MiB"
    print_row([f"{batch} × {points:,}, {kind}", memory, *against_ours(median_seconds(contenders))])


if __name__ == "__main__":
    print_header(
        ["Pairs × points", "Our temporaries", "Ours", "Ours, wide", "pykdtree", "SciPy", "PyTorch"],
        ["jax", "pykdtree", "scipy", "torch"],
    )
    for case in CASES:
        compare(*case)
