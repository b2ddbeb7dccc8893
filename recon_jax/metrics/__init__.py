"""Scores under named protocols, computed on the host in float64."""

from recon_jax.metrics.points import PROTOCOL, chamfer, point_scores

__all__ = ["PROTOCOL", "chamfer", "point_scores"]
