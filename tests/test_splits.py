"""Splits that `prepare` chooses are stable, and keep near-duplicates together."""

import collections

import numpy as np
import trimesh
from shapes import bricks
from support import by_id, prepare, write

from data_prep.duplicates import near_duplicates, signature_of
from data_prep.jobs import Job
from data_prep.meshes import Mesh, Part, normalise
from data_prep.schema import Entry
from data_prep.splits import overlaps, settle, split_of


def signature(mesh):
    return signature_of(normalise(Mesh.of([Part(mesh.triangles)])).triangles)


def settled(meshes, earlier=None, given=None):
    jobs = [Job(Entry(n, "", n, (given or {}).get(n, "")), n, "", regroup=True) for n in meshes]
    signatures = {name: signature(mesh) for name, mesh in meshes.items()}
    return {entry.id: entry for entry in settle(jobs, signatures, earlier or {})}


def test_the_shares_are_80_10_10():
    counts = collections.Counter(split_of(str(number)) for number in range(10_000))
    np.testing.assert_allclose(
        [counts[s] for s in ("train", "validation", "test")], (8000, 1000, 1000), atol=100
    )


def test_remeshed_and_slightly_changed_shapes_are_near_duplicates_and_others_are_not():
    originals = [bricks(seed) for seed in range(20)]
    changed = [mesh.subdivide().apply_scale((1000, 1030, 1000)) for mesh in originals]
    pairs = near_duplicates([signature(mesh) for mesh in originals + changed])
    assert {tuple(sorted(pair)) for pair in pairs} == {(n, n + 20) for n in range(20)}


def test_new_shapes_and_copies_move_nothing_and_a_copy_joins_its_original():
    meshes = {f"old {seed}": bricks(seed) for seed in range(30)}
    before = settled(meshes)
    assert {entry.split for entry in before.values()} == {"train", "validation", "test"}
    turn = trimesh.transformations.rotation_matrix(np.pi / 2, (1, 0, 0))
    added = {f"new {seed}": bricks(seed) for seed in range(30, 40)}
    added |= {
        f"copy of {name}": mesh.subdivide().apply_scale(25.4) for name, mesh in meshes.items()
    }
    added |= {f"turned {name}": mesh.copy().apply_transform(turn) for name, mesh in meshes.items()}
    after = settled(added | meshes)
    for name, entry in before.items():
        assert {after[f"{kind}{name}"].split for kind in ("", "copy of ", "turned ")} == {
            entry.split
        }
        assert after[name].group == after[f"copy of {name}"].group


def test_an_added_near_duplicate_never_leaks_and_moves_nothing_that_is_pinned():
    meshes = {f"old {seed}": bricks(seed) for seed in range(30)}
    before = {name: entry.split for name, entry in settled(meshes).items()}
    both = meshes | {
        f"{name} tall": m.copy().apply_scale((1, 1.06, 1)) for name, m in meshes.items()
    }
    free, pinned = settled(both), settled(both, before)
    assert not overlaps(list(free.values())) and not overlaps(list(pinned.values()))
    assert all(free[name].split == "train" for name in before if before[name] == "train")
    assert all(
        pinned[name].split == pinned[f"{name} tall"].split == before[name] for name in before
    )


def test_given_splits_stand_and_their_leak_is_reported():
    entries = settled(dict.fromkeys("abc", bricks(0)), given={"a": "train", "b": "test"})
    assert [entry.split for entry in entries.values()] == ["train", "test", "train"]
    assert "1 of the 1 test objects, such as b" in overlaps(list(entries.values()))[0]


def test_splits_from_an_earlier_dataset_are_kept(tmp_path):
    for seed in range(3):
        write(tmp_path / f"meshes/{seed}.obj", bricks(seed))
    manifest = write(tmp_path / "first.csv", "id,split\n0.obj,test\n1.obj,test\n2.obj,validation")
    prepare("meshes", tmp_path / "meshes", tmp_path / "first", "--manifest", manifest)
    write(tmp_path / "meshes/more/another name.glb", bricks(0).apply_scale(0.01))
    dataset = prepare(
        "meshes", tmp_path / "meshes", tmp_path / "second", "--splits-from", tmp_path / "first"
    )
    assert [row.split for _, row in sorted(by_id(dataset).items())] == [
        "test",
        "test",
        "validation",
        "test",
    ]
