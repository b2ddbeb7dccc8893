import io

import numpy as np
import pytest
import trimesh
from PIL import Image
from shapes import assert_is_the_chair, chair
from support import by_id, contents, prepare, write
from trimesh.transformations import rotation_matrix as rotation

from data_prep.errors import UserError
from data_prep.framing import has_outline, load_picture
from data_prep.settings import RecordSettings
from data_prep.silhouettes import share_inside
from data_prep.sources.mesh_folder import plan

MANIFEST = "id,category,split\nwide,table,train\ntall,lamp,test\ncube,table,unlabelled\n"


@pytest.fixture
def meshes(tmp_path):
    folder = tmp_path / "meshes"
    for name, size in {
        "a/wide.obj": (3, 1, 1),
        "a/tall.PLY": (1, 3, 1),
        "b/cube.stl": (1, 1, 1),
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        trimesh.creation.box(size).export(folder / name, name[-3:].lower())
    return folder


def entries(folder):
    return [job.entry for job in plan(folder, RecordSettings()).jobs]


def test_a_manifest_is_followed(meshes, tmp_path):
    (meshes / "manifest.csv").write_text(MANIFEST)
    dataset = prepare("meshes", meshes, tmp_path / "out")
    (wide,), (tall,), (cube,) = map(dataset.rows, ("train", "test", "unlabelled"))
    assert (wide.id, wide.category, tall.id, tall.category) == ("wide", "table", "tall", "lamp")
    record = dataset.record(tall)
    np.testing.assert_allclose(
        np.ptp(record.points, axis=0), np.array([1, 3, 1]) / 11**0.5, atol=1e-5
    )
    assert record.voxels.any(axis=(0, 2)).all() and record.cameras.shape == (2, 3, 4)
    assert [Image.open(io.BytesIO(view)).size for view in record.views] == [(32, 32)] * 2
    assert dataset.record(cube).points is None and dataset.record(cube).voxels is None


def test_without_a_manifest_folders_are_categories(meshes):
    (meshes / "a" / "._wide.obj").write_bytes(b"\0\5\x16\7")
    assert [(entry.id, entry.category) for entry in entries(meshes)] == [
        ("a/tall.PLY", "a"),
        ("a/wide.obj", "a"),
        ("b/cube.stl", "b"),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        MANIFEST.replace(",", ";").encode(),
        MANIFEST.replace(",", "\t").encode(),
        MANIFEST.replace(",", " , ").replace("\n", "\r\n").encode("utf-8-sig"),
        MANIFEST.replace("id,category,split", "ID,Category,Split")
        .replace("table", "Table")
        .encode(),
        ("My furniture,,\n\n" + MANIFEST.replace("\n", "\n,,\n")).encode(),
        MANIFEST.replace("unlabelled", "Unlabeled").encode(),
        (
            "sep=;\r\nShapes;;\r\n;;\r\n"
            + MANIFEST.upper()
            .replace(",", ";")
            .replace("WIDE", "wide")
            .replace("TALL", "tall")
            .replace("CUBE", "cube")
        ).encode("utf-8-sig"),
    ],
)
def test_a_manifest_as_people_save_it_gives_the_same_dataset(meshes, saved, tmp_path):
    clean = prepare(
        "meshes", meshes, tmp_path / "a", "--manifest", write(tmp_path / "m.csv", MANIFEST)
    )
    write(meshes / "Manifest.CSV", saved)
    assert prepare("meshes", meshes, tmp_path / "b").fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,split\nwide,train", "no 'id' column"),
        ("id,split\nwide,trian", "line 2 has split 'trian'"),
        ("id,subset\nwide,Test\ntall,train", "column 'subset' and none named 'split'"),
        ("id,Categories\nwide,table", "column 'categories' and none named 'category'"),
        ("id\nwide\nghost", "line 3: no mesh is named 'ghost'"),
        ("id\nwide\nwide.obj", "repeats"),
        ("id,group,split\nwide,g,train\ntall,g,test", "would leak"),
        ("id,category\nwide,table,low", "more cells"),
        ("id,up\nwide,#NAME?", "line 2: up is '#NAME"),
        ("id,up,front\nwide,z,-z", "need different axes"),
        ("id,Up axis\nwide,z", "column 'up axis' and none named 'up'"),
    ],
)
def test_a_faulty_manifest_names_the_cause(meshes, text, cause):
    (meshes / "manifest.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        entries(meshes)


def test_spellings_of_a_category_are_one_and_other_columns_are_ignored(meshes):
    rows = "wide,Caf\u00e9,Ann\ntall,cafe\u0301,Bo\ncube,\uff43af\u00e9,Cy"
    (meshes / "manifest.csv").write_text(f"id,category,creator\n{rows}", encoding="utf-8")
    assert {entry.category for entry in entries(meshes)} == {"caf\u00e9"}


def test_a_group_shares_the_split_of_any_member(meshes):
    (meshes / "manifest.csv").write_text("id,group,split\nwide,g,\ntall,g,validation\ncube,g,")
    assert {entry.split for entry in entries(meshes)} == {"validation"}


def test_broken_meshes_are_named_and_skipped(meshes, tmp_path, capsys):
    (meshes / "junk.glb").write_bytes(b"not a mesh")
    (meshes / "empty.obj").write_text("")
    prepare("meshes", meshes, tmp_path / "out")
    printed = capsys.readouterr()
    assert "junk.glb" in printed.err and "empty.obj" in printed.err
    assert "3 objects" in printed.out and "2 skipped" in printed.out


def test_the_result_does_not_depend_on_the_workers(meshes, tmp_path):
    one, two = (prepare("meshes", meshes, tmp_path / str(n), f"--workers={n}") for n in (1, 2))
    assert (
        one.fingerprint
        == two.fingerprint
        != prepare("meshes", meshes, tmp_path / "s", "--seed=1").fingerprint
    )


def test_refusals_write_nothing(meshes, tmp_path, refusal):
    before, out = contents(tmp_path), tmp_path / "out"
    assert "not empty" in refusal("prepare", "meshes", meshes, "--out", meshes / "a")
    assert "not a folder" in refusal("prepare", "meshes", tmp_path / "ghost", "--out", out)
    assert "from 1 to 256" in refusal("prepare", "meshes", meshes, "--out", out, "--views=9999")
    assert "count is 0" in refusal("prepare", "procedural", "--out", out, "--count=0")
    assert contents(tmp_path) == before and not out.exists()


def test_axes_are_set_for_the_folder_or_a_file(tmp_path):
    folder, shape = tmp_path / "meshes", chair()
    write(folder / "z_up.stl", shape.copy().apply_transform(rotation(np.pi / 2, (1, 0, 0))))
    write(folder / "sideways.stl", shape.copy().apply_transform(rotation(-np.pi / 2, (0, 1, 0))))
    write(folder / "manifest.csv", "id,up,front\nsideways,Y,x-\n*,,")
    dataset = prepare("meshes", folder, tmp_path / "out", "--up", "z", "--front", "-y")
    rows = by_id(dataset)
    assert set(rows) == {"sideways", "z_up.stl"}
    for row in rows.values():
        assert_is_the_chair(dataset.record(row))


def test_the_contact_sheet_shows_what_lies_on_its_side(tmp_path):
    write(tmp_path / "meshes/a.stl", trimesh.creation.box((1, 9, 1)))
    write(tmp_path / "meshes/b.stl", trimesh.creation.box((9, 1, 1)))
    prepare("meshes", tmp_path / "meshes", tmp_path / "out")
    sheet = np.asarray(Image.open(tmp_path / "out/contact_sheets/001.jpg").convert("L"))
    standing, lying = (np.ptp(np.argwhere(sheet[26:138, x : x + 112] < 190), 0) for x in (0, 112))
    assert standing[0] > 3 * standing[1] and lying[1] > 2.5 * lying[0]


def test_files_in_other_formats_are_pointed_out(meshes, tmp_path, capsys):
    write(meshes / "sofa.FBX", "")
    write(meshes / "a/wide.blend", "")  # the source of a mesh that is there
    prepare("meshes", meshes, tmp_path / "out")
    assert "left out 1 files such as sofa.FBX" in capsys.readouterr().err


def test_the_photos_preset_varies_the_cameras_light_and_colours(tmp_path):
    write(tmp_path / "meshes/ball.stl", trimesh.creation.icosphere(3))
    spreads = {}
    for name, options in {"r2n2": [], "photos": ["--elevation", "-10,50"]}.items():
        dataset = prepare(
            "meshes", tmp_path / "meshes", tmp_path / name, "--views=24", "--preset", name, *options
        )
        record = dataset.record(*by_id(dataset).values())
        pictures = np.stack([Image.open(io.BytesIO(view)) for view in record.views]).astype(int)
        rows, forward = record.cameras[:, 0, :3], record.cameras[:, 2, :3]
        focal = 36 * np.linalg.norm(rows - 0.5 * forward, axis=1)
        middle = pictures[:, 16, 16]
        spreads[name] = (
            focal,
            np.degrees(np.arcsin(-forward[:, 1])),
            np.ptp(middle[:, 0] - middle[:, 2]),
        )
        assert share_inside(record.points, record) == 1
        assert (pictures[..., 3] / 255).mean(axis=(1, 2)).min() > 0.09  # no lens makes it small
    focal, elevation, hues = spreads["r2n2"]
    assert (
        np.allclose(focal, 39.374, atol=0.01)
        and min(elevation) >= 25
        and max(elevation) <= 30
        and not hues
    )
    focal, elevation, hues = spreads["photos"]
    assert 26 <= min(focal) < 40 and 65 < max(focal) <= 80 and hues > 40
    assert -10 <= min(elevation) < 5 and 35 < max(elevation) <= 50


def test_no_view_of_a_flat_shape_is_blank(tmp_path):
    write(tmp_path / "meshes/sheet.obj", "v 0 0 0\nv 0 9 0\nv 1 9 0\nv 1 0 0\nf 1 2 3 4")
    options = "--views=60", "--size=16", "--elevation=0"
    dataset = prepare("meshes", tmp_path / "meshes", tmp_path / "out", *options)
    views = dataset.record(*by_id(dataset).values()).views
    assert len(views) == 60 and all(has_outline(load_picture(view)) for view in views)
