"""Reads OBJ files with their materials.

trimesh's reader gives wrong shapes for concave polygons, relative indices and indented lines.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from data_prep.assets import Assets
from data_prep.mesh_files.polygons import triangulate
from data_prep.meshes import PLAIN_GREY, Mesh, Part, check_face_count
from data_prep.textures import TextureShelf

_VERTEX, _UV, _FACE = (
    re.compile(rb"\n[ \t]*%s[ \t]+([^#\n]*)" % word) for word in (b"v", b"vt", b"f")
)
_USE_MATERIAL, _LIBRARY = (
    re.compile(rb"\n[ \t]*%s\b([^\n]*)" % word) for word in (b"usemtl", b"mtllib")
)
_TEXTURE_OPTIONS = re.compile(r"^(?:-[a-z]+(?:\s+(?:[-+.\d]+|on|off)(?=\s))+\s+)+")


class Material(NamedTuple):
    """`texture` is a file's name, and `scale` and `offset` move its coordinates."""

    colour: tuple[float, ...] = (PLAIN_GREY,) * 3
    texture: str = ""
    scale: tuple[float, ...] = (1, 1)
    offset: tuple[float, ...] = (0, 0)


def read_obj(data: bytes, assets: Assets) -> Mesh:
    check_face_count(data.count(b"\nf "))
    text = _plain_lines(data)
    _, *names_and_bodies = sections = _USE_MATERIAL.split(text)
    faces = [_FACE.findall(body) for body in sections[::2]]
    vertex_lines = _VERTEX.findall(text)
    if not any(faces) or not vertex_lines:
        return Mesh.of([])
    vertices = np.loadtxt(vertex_lines, usecols=(0, 1, 2), ndmin=2)
    vertex_numbers, uv_numbers, counts = _corners([line for each in faces for line in each])
    vertex_numbers = _from_zero(vertex_numbers, counts, _VERTEX, text)
    if vertex_numbers.min() < 0 or vertex_numbers.max() >= len(vertices):
        raise ValueError("a face names a vertex that it lacks")
    corners = vertices[vertex_numbers]
    triangles, polygon = triangulate(corners, counts)

    names, section_material = np.unique(
        ["", *map(_decoded, names_and_bodies[::2])], return_inverse=True
    )
    material_of = np.repeat(section_material, [len(each) for each in faces])[polygon]
    order = np.argsort(material_of, kind="stable")
    by_material = np.split(
        triangles[order], np.bincount(material_of, None, len(names)).cumsum()[:-1]
    )

    shelf = TextureShelf()
    materials = {
        name: (material, library)
        for library in _libraries(text, assets, shelf.notes)
        for name, material in _read_materials(library.read()).items()
    }
    uv = None
    if any(material.texture for material, _ in materials.values()):
        uv = _corner_uv(_from_zero(uv_numbers, counts, _UV, text), text)
    colours = _vertex_colours(vertex_lines)
    parts = []
    for name, own in zip(names, by_material, strict=True):
        material, library = materials.get(name, (Material(), assets))
        if uv is not None and material.texture:
            is_mapped = np.isfinite(uv[own]).all(axis=(1, 2))
            if is_mapped.any() and (texture := shelf.named(material.texture, library)):
                mapped, own = own[is_mapped], own[~is_mapped]
                # Exporters leave any Kd beside a texture, even black, so it does not tint it.
                moved = uv[mapped] * material.scale + material.offset
                parts.append(Part(corners[mapped], 255, moved, texture))
        plain = np.array(material.colour) if colours is None else colours[vertex_numbers[own]]
        parts.append(Part(corners[own], plain))
    return Mesh.of([part for part in parts if len(part.triangles)], shelf.notes)


def _read_materials(data: bytes) -> dict[str, Material]:
    """An MTL file's diffuse colours and textures, by name."""
    materials, name = {"": Material()}, ""
    for line in _plain_lines(data).split(b"\n"):
        word, rest = [*_decoded(line).split(maxsplit=1), "", ""][:2]
        match word.casefold():
            case "newmtl":
                materials[name := rest] = Material()
            case "kd" if values := _numbers(rest):
                colour = 255 * np.resize(values, 3).clip(0, 1)
                materials[name] = materials[name]._replace(colour=tuple(colour))
            case "map_kd":
                file = _TEXTURE_OPTIONS.sub("", rest)
                scale, offset = (
                    _numbers(rest.removesuffix(file).partition(o)[2]) for o in ("-s ", "-o ")
                )
                materials[name] = materials[name]._replace(
                    texture=file, scale=(*scale, 1, 1)[:2], offset=(*offset, 0, 0)[:2]
                )
    return materials


def _plain_lines(data: bytes) -> bytes:
    text = b"\n" + data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\\\n" in text:  # a continued line, unless it is a comment that ends in a Windows path
        text = re.sub(rb"\n[ \t]*#[^\n]*", b"", text).replace(b"\\\n", b" ")
    return text


def _decoded(name: bytes) -> str:
    return name.decode(errors="replace").strip()


def _numbers(text: str) -> list[float]:
    """Those at the start of the text."""
    start = re.match(r"(?:\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\S))*", text)
    return [float(word) for word in start[0].split()] if start else []


def _corners(lines: list[bytes]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each corner's vertex and texture number as written, 0 for none, and each line's count."""
    text = b"\n" + b"\n".join(lines).replace(b"//", b"/0/")
    characters = np.frombuffer(text, np.uint8)
    is_digit = (characters > ord(" ")) & (characters != ord("/"))
    starts = np.flatnonzero(is_digit[1:] & ~is_digit[:-1])
    numbers = np.fromstring(text.replace(b"/", b" "), int, sep=" ")
    if len(numbers) != len(starts) or not len(starts):
        raise ValueError("a face is not a list of whole numbers")
    follows_slash = np.append(characters[starts] == ord("/"), False)
    first = np.flatnonzero(~follows_slash[:-1])
    line_starts = np.append(np.flatnonzero(characters == ord("\n")), len(text))
    counts = np.diff(np.searchsorted(starts[first], line_starts))
    return numbers[first], np.append(numbers, 0)[first + 1] * follows_slash[first + 1], counts


def _from_zero(
    numbers: np.ndarray, counts: np.ndarray, kind: re.Pattern[bytes], text: bytes
) -> np.ndarray:
    """A negative number counts back from the face's own place in the file."""
    if numbers.min() >= 0:
        return numbers - 1
    lines, faces = (np.fromiter((m.start() for m in p.finditer(text)), int) for p in (kind, _FACE))
    return numbers + np.where(numbers < 0, np.repeat(np.searchsorted(lines, faces), counts), -1)


def _corner_uv(numbers: np.ndarray, text: bytes) -> np.ndarray:
    """(C, 2), and NaN for a corner without any."""
    lines = [line + b" 0" for line in _UV.findall(text)]  # the second coordinate is optional
    table = np.loadtxt([*lines, b"nan nan"], usecols=(0, 1), ndmin=2)
    return table[np.where((numbers >= 0) & (numbers < len(lines)), numbers, -1)]


def _vertex_colours(lines: list[bytes]) -> np.ndarray | None:
    if not all(len(line.split()) >= 6 for line in lines):
        return None
    colours = np.nan_to_num(np.loadtxt(lines, usecols=(3, 4, 5), ndmin=2))
    return (colours * (255 if colours.max() <= 1 else 1)).clip(0, 255)


def _libraries(text: bytes, assets: Assets, notes: list[str]) -> Iterator[Assets]:
    """A line names one file with spaces, or several. A renamed pair still finds each other."""
    namesake = posixpath.basename(assets.file)[: -len(".obj")] + ".mtl"
    for line in dict.fromkeys(map(_decoded, _LIBRARY.findall(text))):
        for names in ([line], line.split(), [namesake]):
            if found := [library for name in names if (library := assets.find(name))]:
                yield from found
                break
        else:
            notes.append(f"its material file '{line}' is missing, so it is drawn grey")
