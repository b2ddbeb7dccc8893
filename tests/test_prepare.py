import io

import numpy as np
import pytest
import trimesh
from PIL import Image
from support import contents

from data_prep.errors import UserError
from data_prep.settings import RecordSettings
from data_prep.sources.mesh_folder import plan
from recon_jax.data.dataset import Dataset
from recon_jax.main import main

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


def prepare(folder, out, *options):
    words = ["prepare", "meshes", str(folder), "--out", str(out), "--views=2", "--size=32"]
    assert main([*words, "--workers=1", *options]) == 0
    return Dataset(out)


def entries(folder):
    return [job.entry for job in plan(folder, RecordSettings()).jobs]


def test_a_manifest_is_followed(meshes, tmp_path):
    (meshes / "manifest.csv").write_text(MANIFEST)
    dataset = prepare(meshes, tmp_path / "out")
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
    ],
)
def test_a_manifest_as_people_save_it_gives_the_same_entries(meshes, saved):
    (meshes / "manifest.csv").write_text(MANIFEST)
    clean = entries(meshes)
    (meshes / "manifest.csv").write_bytes(saved)
    assert entries(meshes) == clean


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
    prepare(meshes, tmp_path / "out")
    printed = capsys.readouterr()
    assert "junk.glb" in printed.err and "empty.obj" in printed.err
    assert "3 objects" in printed.out and "2 skipped" in printed.out


def test_the_result_does_not_depend_on_the_workers(meshes, tmp_path):
    one, two = (prepare(meshes, tmp_path / str(n), f"--workers={n}") for n in (1, 2))
    assert (
        one.fingerprint
        == two.fingerprint
        != prepare(meshes, tmp_path / "s", "--seed=1").fingerprint
    )


def test_refusals_write_nothing(meshes, tmp_path, refusal):
    before, out = contents(tmp_path), tmp_path / "out"
    assert "not empty" in refusal("prepare", "meshes", meshes, "--out", meshes / "a")
    assert "not a folder" in refusal("prepare", "meshes", tmp_path / "ghost", "--out", out)
    assert "from 1 to 256" in refusal("prepare", "meshes", meshes, "--out", out, "--views=9999")
    assert "count is 0" in refusal("prepare", "procedural", "--out", out, "--count=0")
    assert contents(tmp_path) == before and not out.exists()
