"""Mesh files as programs really write them."""

import io
import itertools
import json
import struct
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image
from shapes import chair
from support import write

from data_prep.axes import Axes
from data_prep.cameras import Camera
from data_prep.errors import UserError
from data_prep.looks import Lighting
from data_prep.mesh_files import load_mesh
from data_prep.mesh_files.polygons import triangulate
from data_prep.render import Renderer, View
from data_prep.surfaces import area_normals
from data_prep.voxels import voxelise

TWO = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nv 0 0 2\nv 3 0 2\nv 0 1 2\nf 4 5 6\n"
SQUARE = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
TEXTURED = f"mtllib a.mtl\n{SQUARE}usemtl Material #1\nf 1/1 2/2 3/3 4/4\n"
QUARTERS = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 0)]], np.uint8)
TEXTURE = Image.fromarray(QUARTERS).resize((64, 64), Image.Resampling.NEAREST)


def area(triangles):
    return np.linalg.norm(area_normals(triangles), axis=1).sum() / 2


def unlit(mesh, azimuth=0):
    light = Lighting(ambient=1, key=0, headlight=0)
    return Renderer(mesh).render(View(Camera(azimuth, 0, 1), 64, light))


def quarters(mesh):
    return unlit(mesh)[20::24, 20::24, :3]


@pytest.mark.parametrize(
    "saved",
    [
        TWO.replace("\n", "\r\n").encode("utf-8-sig"),
        TWO.replace("\n", "\r"),
        TWO.replace(" ", "\t"),
        "  " + TWO.replace("\n", " # note\n  "),
        TWO.replace("f 1 2 3", "f -3 -2 -1").replace("f 4 5 6", "f -3 -2 -1"),
        TWO.replace("f 1 2 3", "f 1//1 2//1 3//1").replace("f 4 5 6", "f 4/1/1 5/1/ 6/1"),
        "# from C:\\models\\\n" + TWO.replace("f 4 5", "f 4 \\\n5"),
        ("# Größe\no Tür\n" + TWO + "f 1 2\nl 1 4\nv 99 99 99").encode("latin-1"),
        TWO.replace("v 0 0 0", "v 0e0 -0 +0.0 1"),
    ],
    ids=range(9),
)
def test_an_obj_as_programs_write_it_is_the_same_mesh(tmp_path, saved):
    corners = np.array([line.split()[1:] for line in TWO.splitlines() if line[0] == "v"], float)
    expected = (corners - (1.5, 0.5, 1)).reshape(2, 3, 3) / np.sqrt(14)
    np.testing.assert_allclose(load_mesh(write(tmp_path / "a.obj", saved)).triangles, expected)


U_SHAPE = [(0, 0), (3, 0), (3, 4), (2, 4), (2, 1), (1, 1), (1, 4), (0, 4)]
U_LINES = "".join(f"{x} {y} 0\n" for x, y in U_SHAPE)
PLY_HEADER = "ply\nformat ascii 1.0\nelement vertex {}\n" + "".join(
    f"property float {a}\n" for a in "xyz"
)
PLY_HEADER += "element face {}\nproperty list uchar int vertex_indices\nend_header\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("u.obj", "".join(f"v {x} {y} 0\n" for x, y in U_SHAPE) + "f 1 2 3 4 5 6 7 8"),
        ("u.off", f"OFF8 1 0\n{U_LINES}8 0 1 2 3 4 5 6 7 255 0 0"),
        ("u.off", f"OFF\n# a comment\n\n8 2 0\n{U_LINES}3 0 0 0\n8 0 1 2 3 4 5 6 7"),
        ("u.ply", PLY_HEADER.format(8, 1) + f"{U_LINES}8 0 1 2 3 4 5 6 7\n"),
        ("u.ply", PLY_HEADER.format(8, 2) + f"{U_LINES}3 0 0 0\n8 0 1 2 3 4 5 6 7\n"),
    ],
    ids=range(5),
)
def test_a_concave_polygon_keeps_its_notch(tmp_path, name, text):
    assert area(load_mesh(write(tmp_path / name, text)).triangles) == pytest.approx(9 / 25)


@pytest.mark.parametrize("order", ["<", ">"])
def test_a_binary_ply_may_mix_polygons_as_blender_writes_them(tmp_path, order):
    header = PLY_HEADER.format(8, 3).replace(
        "end_header",
        "".join(f"property uint8 {c}\n" for c in ("red", "green", "blue")) + "end_header",
    )
    header = header.replace("ascii", f"binary_{'little' if order == '<' else 'big'}_endian")
    body = np.array([(x, y, 0) for x, y in U_SHAPE], f"{order}f4").tobytes()
    for face in (4, 1, 2, 3), (0, 1, 4), (0, 4, 5, 6, 7):
        body += struct.pack(f"{order}B{len(face)}i3B", len(face), *face, len(face), 9, 200)
    mesh = load_mesh(write(tmp_path / "u.ply", header.encode() + body))
    for corners, expected in {3: 1.5, 4: 3.5, 5: 4}.items():
        own = (mesh.colours == (corners, 9, 200)).all(axis=(1, 2))
        assert area(mesh.triangles[own]) == pytest.approx(expected / 25)


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_a_ply_from_trimesh_keeps_its_shape_and_colours(tmp_path, encoding):
    mesh = chair()
    mesh.visual.vertex_colors = np.random.default_rng(0).integers(0, 256, (len(mesh.vertices), 3))
    read = load_mesh(write(tmp_path / "a.ply", mesh.export(file_type="ply", encoding=encoding)))
    np.testing.assert_allclose(read.triangles, mesh.triangles, atol=1e-6)
    np.testing.assert_array_equal(read.colours, mesh.visual.vertex_colors[mesh.faces, :3])


def test_a_ply_texture_as_meshlab_writes_it_is_drawn_upright(tmp_path):
    write(tmp_path / "my wood.png", TEXTURE)
    header = PLY_HEADER.format(4, 1).replace(
        "element vertex", "comment TextureFile my wood.png\nelement vertex"
    )
    header = header.replace("end_header", "property list uchar float texcoord\nend_header")
    body = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n4 0 1 2 3 8 0 0 1 0 1 1 0 1\n"
    np.testing.assert_array_equal(
        quarters(load_mesh(write(tmp_path / "a.ply", header + body))), QUARTERS
    )


def test_random_polygons_keep_the_area_of_the_shoelace_formula():
    rng = np.random.default_rng(0)
    counts, outlines, expected = rng.integers(4, 12, 200), [], []
    for count in counts:
        angles = (np.arange(count) + rng.uniform(0, 0.9, count)) * 2 * np.pi / count
        x, y = rng.uniform(0.1, 1, count) * [np.cos(angles), np.sin(angles)]
        expected.append(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)
        outlines.append(np.column_stack([x, y]) @ np.linalg.qr(rng.normal(size=(3, 3)))[0][:2])
    corners = np.concatenate(outlines)
    faces, polygon = triangulate(corners, counts)
    areas = np.linalg.norm(area_normals(corners[faces]), axis=1) / 2
    np.testing.assert_allclose(np.bincount(polygon, areas), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("map_Kd wood.png", "models/wood.png"),
        ("map_kd  Maps\\My Wood.PNG", "models/maps/my wood.png"),
        ("map_Kd C:\\Users\\ann\\wood.tga", "models/textures/wood.tga"),
        ("map_Kd -bm 1 -clamp off ../images/wood.bmp", "images/wood.bmp"),
    ],
)
def test_an_obj_texture_is_found_and_drawn_upright(tmp_path, line, file):
    write(tmp_path / file, TEXTURE)
    write(tmp_path / "models/A.MTL", f"newmtl Material #1\r\nKd 0 0 0\r\n{line}\r\n")
    mesh = load_mesh(write(tmp_path / "models/a.obj", TEXTURED), root=tmp_path)
    np.testing.assert_array_equal(quarters(mesh), QUARTERS)
    assert not mesh.notes


@pytest.mark.parametrize("suffix", ["glb", "gltf"])
def test_a_gltf_texture_is_drawn_upright(tmp_path, suffix):
    corners = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=TEXTURE)
    visual = trimesh.visual.TextureVisuals(corners[:, :2], material)
    square = trimesh.Trimesh(corners, [(0, 1, 2), (0, 2, 3)], visual=visual)
    mesh = load_mesh(write(tmp_path / f"a.{suffix}", square))
    np.testing.assert_array_equal(quarters(mesh), QUARTERS)


def test_a_fine_texture_blurs_to_its_mean(tmp_path):
    write(tmp_path / "wood.png", TEXTURE)
    write(tmp_path / "a.mtl", "newmtl Material #1\nmap_Kd -s 97 97 1 wood.png")
    mesh = load_mesh(write(tmp_path / "a.obj", TEXTURED))
    np.testing.assert_allclose(
        unlit(mesh)[16:48, 16:48, :3] - QUARTERS.mean(axis=(0, 1)), 0, atol=2
    )


@pytest.mark.parametrize("name", ["gone.png", "../outside.png", "{}/outside.png", "broken.png"])
def test_a_texture_that_is_missing_or_outside_the_folder_costs_a_note(tmp_path, name):
    write(tmp_path / "outside.png", TEXTURE)
    write(tmp_path / "in/broken.png", "text")
    write(
        tmp_path / "in/a.mtl", f"newmtl Material #1\nKd 0.2 0.4 1\nmap_Kd {name.format(tmp_path)}"
    )
    mesh = load_mesh(write(tmp_path / "in/a.obj", TEXTURED))
    assert (quarters(mesh) == (51, 102, 255)).all() and name.format(tmp_path) in mesh.notes[0]


def test_each_side_of_a_doubled_face_shows_its_own_material(tmp_path):
    write(tmp_path / "a.mtl", "newmtl red\nKd 1 0 0\nnewmtl blue\nKd 0 0 1")
    text = f"mtllib a.mtl\n{SQUARE}usemtl red\nf 1 2 3 4\nusemtl blue\nf 4 3 2 1"
    mesh = load_mesh(write(tmp_path / "a.obj", text))
    for azimuth, colour in (20, (255, 0, 0)), (200, (0, 0, 255)):
        assert (unlit(mesh, azimuth)[20:44, 20:44, :3] == colour).all()


def test_vertex_colours_of_an_obj_are_kept(tmp_path):
    text = "".join(f"{line} 0 1 0.2\n" for line in SQUARE.splitlines()[:4]) + "f 1 2 3 4"
    assert (quarters(load_mesh(write(tmp_path / "a.obj", text))) == (0, 255, 51)).all()


@pytest.mark.parametrize("scale", [1e-6, 1e9])
def test_the_unit_does_not_matter(tmp_path, scale):
    mesh = load_mesh(write(tmp_path / "a.stl", chair().apply_scale(scale)))
    np.testing.assert_allclose(mesh.triangles, chair().triangles, atol=1e-6)


def test_every_pair_of_axes_turns_points_and_grids_alike_without_mirroring():
    triangles, grid = chair().triangles, voxelise(chair().triangles)
    names = [sign + axis for sign in "+-" for axis in "xyz"]
    for up, front in itertools.product(names, repeat=2):
        if up[1] != front[1]:
            axes = Axes(up, front)
            assert np.linalg.det(axes.turn) == 1
            assert axes.turn[1, "xyz".index(up[1])] == int(f"{up[0]}1")
            np.testing.assert_array_equal(axes.turn_grid(grid), voxelise(triangles @ axes.turn.T))


def stl_bytes():
    file = io.BytesIO()
    chair().export(file, "stl")
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.obj", "v 0 0 0\nv 1 0 0\nf 1 2 3", "a vertex that it lacks"),
        ("a.obj", TWO.replace("f 1 2 3", "f 1 2 x"), "not a readable .obj"),
        ("a.obj", TWO.replace("v 1 0 0", "v 1 nan 0"), "not finite"),
        ("a.obj", SQUARE, "no triangles"),
        ("a.obj", "v 0 0 0\nv 1 1 1\nv 2 2 2\nf 1 2 3", "no area"),
        ("a.off", f"OFF\n8 2 0\n{U_LINES}3 0 1 2", "cut short"),
        ("a.off", "OFF\n3 10000001 0\n", "more than 10,000,000 faces"),
        ("a.ply", PLY_HEADER.format(3, 10_000_001), "more than 10,000,000 faces"),
        ("a.ply", PLY_HEADER.format(8, 2) + f"{U_LINES}3 0 1 2\n", "cut short"),
        ("a.stl", stl_bytes()[:-70], "no triangles|not a readable"),
        (
            "a.gltf",
            json.dumps({"extensionsRequired": ["KHR_draco_mesh_compression"]}),
            "without compression",
        ),
    ],
    ids=range(11),
)
def test_a_bad_mesh_names_the_cause(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=cause):
        load_mesh(write(tmp_path / name, content))


@pytest.mark.parametrize(
    ("faces", "cause"), [(11_000_000, "10,000,000 faces"), (22_000_000, "1024 MiB")]
)
def test_a_huge_file_is_refused_by_its_size(tmp_path, faces, cause):
    with (tmp_path / "a.stl").open("wb") as file:
        file.write(bytes(80) + faces.to_bytes(4, "little"))
        file.truncate(84 + 50 * faces)  # sparse, so it takes no room
    with pytest.raises(UserError, match=cause):
        load_mesh(tmp_path / "a.stl")


def step_text(mesh):
    """A faceted solid, in millimetres."""
    lines = []

    def add(entity):
        lines.append(f"#{len(lines) + 1}={entity};")
        return f"#{len(lines)}"

    def triple(kind, values):
        return add(f"{kind}('',({','.join(f'{value:.6f}' for value in values)}))")

    points, faces = [triple("CARTESIAN_POINT", vertex) for vertex in mesh.vertices], []
    for face, normal in zip(mesh.faces, mesh.face_normals, strict=True):
        loop = add(f"POLY_LOOP('',({','.join(points[n] for n in face)}))")
        place = add(f"AXIS2_PLACEMENT_3D('',{points[face[0]]},{triple('DIRECTION', normal)},$)")
        bound, plane = add(f"FACE_OUTER_BOUND('',{loop},.T.)"), add(f"PLANE('',{place})")
        faces.append(add(f"FACE_SURFACE('',({bound}),{plane},.T.)"))
    shell = add(f"CLOSED_SHELL('',({','.join(faces)}))")
    solid, unit = (
        add(f"FACETED_BREP('',{shell})"),
        add("(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.))"),
    )
    space = add(
        f"(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT(({unit}))REPRESENTATION_CONTEXT('',''))"
    )
    shape = add(f"FACETED_BREP_SHAPE_REPRESENTATION('',({solid}),{space})")
    use = add("APPLICATION_CONTEXT('design')")
    product = add(f"""PRODUCT('a','a','',({add(f"PRODUCT_CONTEXT('',{use},'mechanical')")}))""")
    version = add(f"PRODUCT_DEFINITION_FORMATION('','',{product})")
    stage = add(f"PRODUCT_DEFINITION_CONTEXT('part definition',{use},'design')")
    definition = add(f"PRODUCT_DEFINITION('design','',{version},{stage})")
    add(
        f"""SHAPE_DEFINITION_REPRESENTATION({add(f"PRODUCT_DEFINITION_SHAPE('','',{definition})")},{shape})"""
    )
    header = "FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');"
    header += "FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));"
    return "\n".join(
        ["ISO-10303-21;HEADER;", header, "ENDSEC;DATA;", *lines, "ENDSEC;END-ISO-10303-21;"]
    )


@pytest.mark.slow
def test_a_step_file_keeps_its_axes(tmp_path):
    pytest.importorskip("cascadio")
    mesh = load_mesh(write(tmp_path / "a.STEP", step_text(trimesh.creation.box((20, 30, 60)))))
    np.testing.assert_allclose(
        np.ptp(mesh.triangles, axis=(0, 1)), np.array([2, 3, 6]) / 7, atol=1e-5
    )
    assert area(mesh.triangles) == pytest.approx(72 / 49, rel=1e-4)
    with pytest.raises(UserError):
        load_mesh(write(tmp_path / "b.stp", "not a solid"))


def test_a_step_file_without_the_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cascadio", None)
    with pytest.raises(UserError, match=r"recon-jax\[step\]"):
        load_mesh(write(tmp_path / "a.step", ""))
