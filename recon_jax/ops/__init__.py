"""Geometry and attention kernels. They need JAX alone, and work under jit, vmap and grad.

Each is written for one example and mapped over any leading batch axes, which broadcast. Clouds
of unequal size are padded to one length and given a boolean mask that is true for real points;
what the padding holds does not matter. Distances come from float32 coordinate differences.
"""

from recon_jax.ops._attention import attention, using_cudnn
from recon_jax.ops._chamfer import chamfer_distance
from recon_jax.ops._dice import dice_loss
from recon_jax.ops._neighbours import ball_query, knn
from recon_jax.ops._sampling import farthest_point_sample

__all__ = [
    "attention",
    "ball_query",
    "chamfer_distance",
    "dice_loss",
    "farthest_point_sample",
    "knn",
    "using_cudnn",
]
