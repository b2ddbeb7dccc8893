"""Reads OFF files. trimesh's reader takes a file that was cut short for a whole one."""

import re

import numpy as np

from data_prep.mesh_files.polygons import triangulate
from data_prep.meshes import Mesh, Part, check_face_count

# ModelNet40 fuses the keyword and the counts, as in "OFF3514 3546 0".
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:ST)?C?N?OFF\s*(\d+)\s+(\d+)[^\r\n]*")


def read_off(data: bytes) -> Mesh:
    text = re.sub(rb"#[^\r\n]*", b"", data)
    if not (header := _HEADER.match(text)):
        raise ValueError("it does not start with OFF and its counts")
    vertex_count, face_count = map(int, header.groups())
    check_face_count(face_count)
    if not vertex_count or not face_count:
        return Mesh.of([])
    lines = list(filter(bytes.strip, text[header.end() :].splitlines()))
    if len(lines) < vertex_count + face_count:
        raise ValueError("it is cut short")
    vertices = np.loadtxt(lines[:vertex_count], usecols=(0, 1, 2), ndmin=2)
    faces = np.array(lines[vertex_count : vertex_count + face_count], object)
    counts = np.loadtxt(faces, int, usecols=0, ndmin=1)
    if counts.max() > len(text):
        raise ValueError("a face has more corners than the file has numbers")
    parts = []
    for count in np.unique(counts[counts >= 3]):
        chosen = faces[counts == count]
        numbers = np.loadtxt(chosen, int, usecols=range(1, count + 1), ndmin=2).ravel()
        if numbers.min() < 0 or numbers.max() >= vertex_count:
            raise ValueError("a face names a vertex that it lacks")
        corners = vertices[numbers]
        parts.append(corners[triangulate(corners, np.full(len(chosen), count))[0]])
    return Mesh.of([Part(np.concatenate(parts))] if parts else [])
