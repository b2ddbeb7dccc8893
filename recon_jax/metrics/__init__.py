"""Scores under named protocols, computed on the host in float64."""

from recon_jax.metrics.points import PROTOCOL, chamfer, point_scores
from recon_jax.metrics.sparse import SPARSE_PROTOCOL, Cells, sparse_scores
from recon_jax.metrics.voxels import VOXEL_PROTOCOL, VoxelScorer, iou

__all__ = [
    "PROTOCOL",
    "SPARSE_PROTOCOL",
    "VOXEL_PROTOCOL",
    "Cells",
    "VoxelScorer",
    "chamfer",
    "iou",
    "point_scores",
    "sparse_scores",
]
