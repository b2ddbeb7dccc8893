"""kNN, ball query and farthest point sampling, beside PyTorch, pykdtree and fpsample."""

from collections.abc import Callable
from typing import Any

import fpsample
import jax
import numpy as np
import torch
from pykdtree.kdtree import KDTree

from benchmarks.clouds import cloud_pairs
from benchmarks.timing import (
    against_ours,
    compile_timed,
    median_seconds,
    platform_name,
    print_header,
    print_row,
)
from benchmarks.twins.realpoint3d import ball_query
from recon_jax import ops

CASES = [(32, 2048), (8, 300), (4, 10_000)]
OURS = ("Ours", "Temporaries", "Compiling")
K = 16
RADIUS, BALL = 0.1, 64


def in_pytorch(function: Callable, *clouds: np.ndarray) -> Callable[[], Any]:
    """A GPU takes the whole batch at once, and a CPU is faster one cloud at a time."""
    if platform_name() != "gpu":
        each = list(zip(*map(torch.from_numpy, clouds), strict=True))
        return lambda: [function(*own) for own in each]
    tensors = [torch.from_numpy(cloud).cuda() for cloud in clouds]
    return lambda: (function(*tensors), torch.cuda.synchronize())[0]


def on_host(result: Any) -> np.ndarray:
    return result.cpu().numpy() if torch.is_tensor(result) else np.stack(result)


def _report(batch: int, points: int, contenders: dict[str, Callable], costs: list[str]) -> None:
    ours, *peers = against_ours(median_seconds(contenders, 3))
    print_row([f"{batch} × {points:,}", ours, *costs, *peers])


def compare_knn(batch: int, points: int) -> None:
    a, b = cloud_pairs("same", batch, points)
    placed, pairs = jax.device_put((a, b)), list(zip(a, b, strict=True))
    search, costs = compile_timed(jax.jit(lambda a, b: ops.knn(a, b, K)), *placed)
    contenders = {
        "ours": lambda: jax.block_until_ready(search(*placed))[0],
        "PyTorch": in_pytorch(lambda p, q: torch.cdist(p, q).topk(K, largest=False)[0], a, b),
        "pykdtree": lambda: [KDTree(q).query(p, K)[0] for p, q in pairs],
    }
    ours, *others = (on_host(call()) for call in contenders.values())
    for distances in others:
        np.testing.assert_allclose(distances, ours, atol=1e-3)
    _report(batch, points, contenders, costs)


def compare_balls(batch: int, points: int) -> None:
    """Around a quarter of the points. A tree gives the nearest k in a ball, not the first k."""
    clouds = cloud_pairs("same", batch, points)[0]
    centres = np.ascontiguousarray(clouds[:, : points // 4])
    placed, pairs = jax.device_put((centres, clouds)), list(zip(centres, clouds, strict=True))
    search, costs = compile_timed(jax.jit(lambda a, b: ops.ball_query(a, b, RADIUS, BALL)), *placed)
    contenders = {
        "ours": lambda: jax.block_until_ready(search(*placed)),
        "PyTorch": in_pytorch(lambda p, q: ball_query(p, q, RADIUS, BALL), centres, clouds),
        "pykdtree": lambda: [KDTree(q).query(p, BALL, 0, RADIUS) for p, q in pairs],
    }
    # `cdist` rounds a few points to the other side of the radius.
    assert np.mean(on_host(contenders["PyTorch"]()) == contenders["ours"]()) > 0.999
    _report(batch, points, contenders, costs)


def compare_sampling(batch: int, points: int) -> None:
    clouds, count = cloud_pairs("same", batch, points)[0], points // 4
    placed = jax.device_put(clouds)
    sample, costs = compile_timed(jax.jit(lambda x: ops.farthest_point_sample(x, count)), placed)
    contenders = {
        "ours": lambda: jax.block_until_ready(sample(placed)),
        "plain": lambda: [fpsample.fps_sampling(cloud, count, 0) for cloud in clouds],
        "bucketed": lambda: [
            fpsample.bucket_fps_kdline_sampling(cloud, count, 5, 0) for cloud in clouds
        ],
    }
    # Later choices may part ways at a tie in rounding.
    np.testing.assert_array_equal(*(np.stack(contenders[n]())[:, :20] for n in ("ours", "plain")))
    _report(batch, points, contenders, costs)


if __name__ == "__main__":
    print_header([f"kNN, k = {K}", *OURS, "PyTorch", "pykdtree"], ["jax", "torch", "pykdtree"])
    for case in CASES:
        compare_knn(*case)
    print_header([f"Balls of {BALL}", *OURS, "PyTorch", "pykdtree"], ["jax", "torch", "pykdtree"])
    for case in CASES:
        compare_balls(*case)
    print_header(["Farthest quarter", *OURS, "fpsample", "bucketed"], ["jax", "fpsample"])
    for case in CASES:
        compare_sampling(*case)
