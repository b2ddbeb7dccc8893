"""Reads PLY files. trimesh's reader refuses binary ones that mix polygons, as Blender's do."""

import re
import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from data_prep.assets import Assets
from data_prep.mesh_files.polygons import triangulate
from data_prep.meshes import PLAIN_GREY, Mesh, Part, check_face_count
from data_prep.textures import TextureShelf

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}  # the other spellings, such as float32, are NumPy's
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?ply\s(.*?)end_header[ \t]*\r?\n", re.DOTALL)
_UV_NAMES = (("s", "t"), ("u", "v"), ("texture_u", "texture_v"))


class _Property(NamedTuple):
    """`stored` is the type of its bytes, and `counted` that of a list's length."""

    name: str
    declared: np.dtype
    stored: np.dtype
    counted: np.dtype | None


class _Column(NamedTuple):
    """Every record's values, end to end, and how many each has."""

    values: np.ndarray
    counts: np.ndarray


def read_ply(data: bytes, assets: Assets) -> Mesh:
    if not (header := _HEADER.match(data)):
        raise ValueError("it has no header")
    text, body = header[1].decode(errors="replace"), data[header.end() :]
    is_text = bool(re.search(r"format\s+ascii", text))
    elements = _elements(text, is_text)
    check_face_count(elements.get("face", (0,))[0])
    if is_text:  # as doubles, it reads as a binary file does
        body = np.fromstring(body, "<f8", sep=" ").tobytes()
    tables, start = {}, 0
    for name, (count, properties) in elements.items():
        if count:
            tables[name], start = _read_element(body, start, count, properties)
    if "face" not in tables or "vertex" not in tables:
        return Mesh.of([])

    vertex, face = tables["vertex"], tables["face"]
    numbers, counts = face.get("vertex_index") or face["vertex_indices"]
    vertices = _stacked(vertex, "xyz").astype(float)
    if numbers.min() < 0 or numbers.max() >= len(vertices):
        raise ValueError("a face names a vertex that it lacks")
    corners, polygon = triangulate(vertices[numbers], counts)
    faces, shelf = numbers[corners], TextureShelf()

    uv = next((_stacked(vertex, names)[faces] for names in _UV_NAMES if names[0] in vertex), None)
    if "texcoord" in face and (face["texcoord"].counts == 2 * counts).all():
        uv = face["texcoord"].values.reshape(-1, 2)[corners]
    files = re.findall(r"(?im)^comment\s+TextureFile\s+(.*\S)", text) if uv is not None else []
    colours = np.full((len(faces), 1, 3), PLAIN_GREY)
    for table, chosen in (face, polygon[:, None]), (vertex, faces):
        if "red" in table:
            rgb = _stacked(table, ("red", "green", "blue"))
            white = 65535 if rgb.dtype == np.uint16 else 1 if rgb.dtype.kind == "f" else 255
            colours = (np.nan_to_num(rgb) * (255 / white)).clip(0, 255)[chosen]
    pages = face["texnumber"].values[polygon] if "texnumber" in face else np.zeros_like(polygon)
    parts = []
    for page in np.unique(pages):
        own = pages == page
        texture = shelf.named(files[page], assets) if 0 <= page < len(files) else None
        if texture and uv is not None:
            parts.append(Part(vertices[faces[own]], 255, uv[own], texture))
        else:
            parts.append(Part(vertices[faces[own]], colours[own]))
    return Mesh.of(parts, shelf.notes)


def _elements(header: str, is_text: bool) -> dict[str, tuple[int, list[_Property]]]:
    order: Literal["<", ">"] = ">" if re.search(r"format\s+binary_big", header) else "<"

    def types(name: str) -> tuple[np.dtype, np.dtype]:
        declared = np.dtype(_TYPES.get(name, name))
        return declared, np.dtype("<f8") if is_text else declared.newbyteorder(order)

    elements: dict[str, tuple[int, list[_Property]]] = {}
    properties: list[_Property] = []
    for line in header.splitlines():
        match line.split():
            case ["element", name, count]:
                elements[name] = int(count), (properties := [])
            case ["property", "list", counted, kind, name]:
                properties.append(_Property(name, *types(kind), types(counted)[1]))
            case ["property", kind, name]:
                properties.append(_Property(name, *types(kind), None))
    return elements


def _read_element(
    body: bytes, start: int, count: int, properties: list[_Property]
) -> tuple[dict[str, _Column], int]:
    """Its columns, and where it ends."""
    if count > len(body):
        raise ValueError("it is cut short")
    try:
        # Where all records are as long as the first, no loop over them is needed.
        first, end = _record_starts(body, start, 1, properties)
        starts = first + (end - start) * np.arange(count)
        if all(p.counted is None for p in properties) or _are_alike(body, starts, properties):
            end = start + (end - start) * count
        else:
            starts, end = _record_starts(body, start, count, properties)
    except struct.error as error:
        raise ValueError("it is cut short") from error
    if end > len(body):
        raise ValueError("it is cut short")
    columns = {}
    for name, declared, stored, counted in properties:
        counts, places = np.ones(1, int), starts
        if counted is not None:
            counts, starts = _at(body, counted, starts).astype(int), starts + counted.itemsize
            ranks = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
            places = np.repeat(starts, counts) + stored.itemsize * ranks
        values = _at(body, stored, places)
        columns[name] = _Column(values if declared.kind == "f" else values.astype(declared), counts)
        starts = starts + stored.itemsize * counts
    return columns, end


def _are_alike(body: bytes, starts: np.ndarray, properties: list[_Property]) -> bool:
    for _, _, stored, counted in properties:
        length = 1
        if counted is not None:
            if starts[-1] + counted.itemsize > len(body):
                return False
            counts, starts = _at(body, counted, starts), starts + counted.itemsize
            if (counts != (length := int(counts[0]))).any():
                return False
        starts = starts + stored.itemsize * length
    return True


def _record_starts(
    body: bytes, start: int, count: int, properties: list[_Property]
) -> tuple[np.ndarray, int]:
    steps = [
        (
            stored.itemsize,
            None
            if counted is None
            else struct.Struct(counted.str[0].replace("|", "<") + counted.char),
        )
        for _, _, stored, counted in properties
    ]
    starts = np.empty(count, int)
    for number in range(count):
        starts[number] = start
        for size, length in steps:
            start += (
                size
                if length is None
                else length.size + size * abs(int(length.unpack_from(body, start)[0]))
            )
    return starts, start


def _at(body: bytes, kind: np.dtype, places: np.ndarray) -> np.ndarray:
    """The values that start at those bytes."""
    return np.ndarray(len(body) - kind.itemsize + 1, kind, body, strides=(1,))[places]


def _stacked(table: dict[str, _Column], names: Sequence[str]) -> np.ndarray:
    return np.column_stack([table[name].values for name in names])
