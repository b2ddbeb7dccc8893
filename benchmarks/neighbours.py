"""kNN, ball query and farthest point sampling, beside PyTorch, pykdtree and fpsample."""

import fpsample
import jax
import numpy as np
import torch
from pykdtree.kdtree import KDTree

from benchmarks.clouds import cloud_pairs
from benchmarks.timing import against_ours, median_seconds, print_header, print_row
from benchmarks.twins.realpoint3d import ball_query
from recon_jax import ops

CASES = [(32, 2048), (8, 300), (4, 10_000)]
K = 16
RADIUS, BALL = 0.1, 64


def compare_knn(batch: int, points: int) -> None:
    a, b = cloud_pairs("same", batch, points)
    placed, pairs = jax.device_put((a, b)), list(zip(a, b, strict=True))
    tensors = list(zip(torch.from_numpy(a), torch.from_numpy(b), strict=True))
    contenders = {
        "ours": lambda: jax.block_until_ready(ops.knn(*placed, K))[0],
        "PyTorch": lambda: [torch.cdist(p, q).topk(K, largest=False)[0] for p, q in tensors],
        "pykdtree": lambda: [KDTree(q).query(p, K)[0] for p, q in pairs],
    }
    ours, *others = (np.stack(call()) for call in contenders.values())
    for distances in others:
        np.testing.assert_allclose(distances, ours, atol=1e-3)
    print_row([f"{batch} × {points:,}", *against_ours(median_seconds(contenders))])


def compare_balls(batch: int, points: int) -> None:
    """Around a quarter of the points. A tree gives the nearest k in a ball, not the first k."""
    clouds = cloud_pairs("same", batch, points)[0]
    centres = np.ascontiguousarray(clouds[:, : points // 4])
    placed, pairs = jax.device_put((centres, clouds)), list(zip(centres, clouds, strict=True))
    tensors = list(zip(torch.from_numpy(centres), torch.from_numpy(clouds), strict=True))
    contenders = {
        "ours": lambda: jax.block_until_ready(ops.ball_query(*placed, RADIUS, BALL)),
        "PyTorch": lambda: [ball_query(p, q, RADIUS, BALL) for p, q in tensors],
        "pykdtree": lambda: [KDTree(q).query(p, BALL, 0, RADIUS) for p, q in pairs],
    }
    # `cdist` rounds a few points to the other side of the radius.
    assert np.mean(np.stack(contenders["PyTorch"]()) == contenders["ours"]()) > 0.999
    print_row([f"{batch} × {points:,}", *against_ours(median_seconds(contenders))])


def compare_sampling(batch: int, points: int) -> None:
    clouds, count = cloud_pairs("same", batch, points)[0], points // 4
    placed = jax.device_put(clouds)
    contenders = {
        "ours": lambda: jax.block_until_ready(ops.farthest_point_sample(placed, count)),
        "plain": lambda: [fpsample.fps_sampling(cloud, count, 0) for cloud in clouds],
        "bucketed": lambda: [
            fpsample.bucket_fps_kdline_sampling(cloud, count, 5, 0) for cloud in clouds
        ],
    }
    # Later choices may part ways at a tie in rounding.
    np.testing.assert_array_equal(*(np.stack(contenders[n]())[:, :20] for n in ("ours", "plain")))
    print_row([f"{batch} × {points:,}", *against_ours(median_seconds(contenders))])


if __name__ == "__main__":
    print_header([f"kNN, k = {K}", "Ours", "PyTorch", "pykdtree"], ["jax", "torch", "pykdtree"])
    for case in CASES:
        compare_knn(*case)
    print_header([f"Balls of {BALL}", "Ours", "PyTorch", "pykdtree"], ["jax", "torch", "pykdtree"])
    for case in CASES:
        compare_balls(*case)
    print_header(["Farthest quarter", "Ours", "fpsample", "bucketed"], ["jax", "fpsample"])
    for case in CASES:
        compare_sampling(*case)
