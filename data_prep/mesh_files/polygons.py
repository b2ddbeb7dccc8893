"""Cuts polygons into triangles."""

import mapbox_earcut
import numpy as np

from data_prep.meshes import check_face_count
from data_prep.surfaces import area_normals


def triangulate(corners: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Polygons of fewer than three corners give nothing.

    Args:
        corners: (C, 3) positions, one polygon after another.
        counts: (P,) corners of each polygon.

    Returns:
        (F, 3) numbers of corners, and (F,) the polygon of each triangle.
    """
    starts, fans = counts.cumsum() - counts, np.maximum(counts - 2, 0)
    check_face_count(fans.sum())
    polygon = np.repeat(np.arange(len(counts)), fans)
    second = starts[polygon] + 1 + np.arange(len(polygon)) - (fans.cumsum() - fans)[polygon]
    faces = np.column_stack([starts[polygon], second, second + 1])

    # A fan covers a concave polygon's notches, with triangles that face the other way.
    cut = np.flatnonzero(fans[polygon] > 1)
    normals = area_normals(corners[faces[cut]])
    whole = np.column_stack([np.bincount(polygon[cut], n, len(counts)) for n in normals.T])
    own = whole[polygon[cut]]
    is_reversed = np.einsum("fd,fd->f", normals, own) < -1e-6 * np.einsum("fd,fd->f", own, own)
    concave = np.unique(polygon[cut][is_reversed])
    clipped = [
        starts[p] + _clip_ears(corners[starts[p] : starts[p] + counts[p]], whole[p])
        for p in concave
    ]
    kept = ~np.isin(polygon, concave)
    owners = np.repeat(concave, [len(each) for each in clipped])
    return np.concatenate([faces[kept], *clipped]), np.concatenate([polygon[kept], owners])


def _clip_ears(outline: np.ndarray, normal: np.ndarray) -> np.ndarray:
    flat = np.ascontiguousarray(np.delete(outline, np.abs(normal).argmax(), axis=1))
    ends = np.array([len(flat)], np.uint32)
    return mapbox_earcut.triangulate_float64(flat, ends).reshape(-1, 3).astype(int)
