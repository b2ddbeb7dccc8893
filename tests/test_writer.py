"""`prepare` resumes, survives bad files, and writes what other programs can open."""

import errno
import json
import os
import shutil
import signal
import time
from pathlib import Path

import filelock
import fsspec
import pytest
from etils import epath
from fsspec.implementations.dirfs import DirFileSystem
from shapes import bricks
from support import by_id, prepare, start_program, train_words, write

from data_prep import pieces, schema
from data_prep.errors import UserError
from data_prep.files import unfinished_folder
from data_prep.parallel import attempts
from recon_jax.data.dataset import Dataset
from recon_jax.main import main


@pytest.fixture
def meshes(tmp_path):
    for seed in range(5):
        write(tmp_path / f"meshes/{seed}.stl", bricks(seed))
    return tmp_path / "meshes"


def words(meshes, out, *options):
    return [
        "prepare",
        "meshes",
        str(meshes),
        "--out",
        str(out),
        "--views=2",
        "--size=32",
        "--points=2048",
        *options,
    ]


def test_an_interrupted_run_resumes_and_redoes_only_what_changed(meshes, tmp_path, monkeypatch):
    built, product_of, out = [], pieces.product_of, tmp_path / "out"

    def counted(job):
        built.append(job.entry.id)
        if len(built) == 5:
            raise KeyboardInterrupt
        return product_of(job)

    monkeypatch.setattr(pieces, "product_of", counted)
    assert main(words(meshes, out, "--workers=1")) == 130 and not out.exists()
    with pytest.raises(UserError, match="not finished"):
        Dataset(out)
    write(meshes / "1.stl", bricks(99))
    oldest = min(unfinished_folder(out).glob("pieces/*"), key=lambda file: file.stat().st_mtime_ns)
    oldest.write_bytes(oldest.read_bytes()[:-10])  # as a power cut may leave it
    resumed = prepare("meshes", meshes, out)
    assert built[5:] == ["0.stl", "1.stl", "4.stl"] and not unfinished_folder(out).exists()
    assert resumed.fingerprint == prepare("meshes", meshes, tmp_path / "whole").fingerprint


def test_a_full_disk_ends_the_run_instead_of_skipping_objects(
    meshes, tmp_path, monkeypatch, refusal
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert "No space left" in refusal(*words(meshes, tmp_path / "out", "--workers=1"))
    assert not (tmp_path / "out").exists()


def test_a_second_process_is_refused(meshes, tmp_path, refusal):
    with filelock.FileLock(unfinished_folder(tmp_path / "out") / "lock"):
        assert "another process" in refusal(*words(meshes, tmp_path / "out"))


def test_nothing_usable_is_an_error_that_leaves_nothing(tmp_path, capsys):
    write(tmp_path / "meshes/a.obj", "junk")
    assert main(words(tmp_path / "meshes", tmp_path / "out", "--workers=1")) == 1
    assert (
        "a.obj: it holds no triangles" in (said := capsys.readouterr().err)
        and "none of the 1" in said
    )
    assert [path.name for path in tmp_path.iterdir()] == ["meshes"]


def test_tfds_reads_every_record_across_shards(meshes, tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(schema, "LEAST_SHARD", 2)
    write(meshes / "manifest.csv", "id,split\n*,train")
    dataset = prepare("meshes", meshes, tmp_path / "out")
    builder = tfds.builder_from_directory(tmp_path / "out")
    assert builder.info.splits["train"].shard_lengths == [2, 2, 1]
    for example, row in zip(
        builder.as_data_source(split="train"), dataset.rows("train"), strict=True
    ):
        assert example["id"].decode() == row.id and example["points"].shape == (2048, 3)
    sorted((tmp_path / "out").glob("*-train.*"))[1].unlink()  # as a broken copy may lack it
    with pytest.raises(UserError, match="damaged or incomplete"):
        Dataset(tmp_path / "out").check_readable()


def test_odd_names_and_numbers_cost_nothing_else(meshes, tmp_path, capsys):
    write(meshes / os.fsdecode(b"T\xfcr\n/<b>=1.stl"), bricks(7))
    write(meshes / "vast.obj", "v 0 0 0\nv 1e300 0 0\nv 0 1e300 0\nf 1 2 3")
    dataset = prepare("meshes", meshes, tmp_path / "out")
    assert dataset.record(by_id(dataset)["T\\udcfcr\n/<b>=1.stl"]).views
    assert "6 objects" in (said := capsys.readouterr()).out and "vast.obj: some of its" in said.err


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A folder that stands in for Google Cloud Storage, under etils."""

    class Bucket(DirFileSystem):
        def _join(self, path):
            return super()._join(str(path).removeprefix("gs://"))

    storage = Bucket(tmp_path / "storage", fsspec.filesystem("file"))
    monkeypatch.setenv("EPATH_USE_TF", "false")
    monkeypatch.setattr(epath.backend.fsspec_backend, "_get_filesystem", lambda _: storage)
    return tmp_path / "storage"


def test_a_dataset_opens_from_a_bucket_and_is_copied_once(
    meshes, tmp_path, bucket, capsys, refusal
):
    local = prepare("meshes", meshes, bucket / "mine/data")
    remote = Dataset(Path("gs://mine/data/"))
    assert (
        remote.location == "gs://mine/data" and "Copying gs://mine/data" in capsys.readouterr().out
    )
    assert all(remote.record(row).views == local.record(row).views for row in by_id(local).values())
    assert Dataset(Path(remote.location)).fingerprint == local.fingerprint
    assert not capsys.readouterr().out

    shutil.rmtree(bucket / "mine/data")
    other = prepare("meshes", meshes, bucket / "mine/data", "--seed=1")
    row = other.rows("train")[0]
    assert Dataset(Path("gs://mine/data")).record(row).views == other.record(row).views
    with pytest.raises(UserError, match="gs://mine/ghost is not a prepared dataset"):
        Dataset(Path("gs://mine/ghost"))
    assert "then copy that to the bucket" in refusal(*words(meshes, "gs://mine/new"))
    assert "only data can be in a bucket" in refusal(
        *train_words("gs://mine/data", "gs://mine/run")
    )


def crash_at_three(number):
    if number == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return 10 * number


@pytest.mark.slow
def test_an_input_that_kills_its_worker_costs_one_result():
    results = list(attempts(crash_at_three, range(12), 2, "test"))
    assert "crashed" in str(results.pop(3))
    assert results == [10 * number for number in range(12) if number != 3]


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_dataset(tmp_path, capsys):
    meshes, out = tmp_path / "meshes", tmp_path / "out"
    for seed in range(200):
        write(meshes / f"{seed}.stl", bricks(seed))
    process = start_program(words(meshes, out, "--workers=1"))
    while len(list(unfinished_folder(out).glob("pieces/[!.]*"))) < 20:
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.communicate()
    assert not out.exists()
    resumed = prepare("meshes", meshes, out, "--workers=2")
    assert "Resuming: " in capsys.readouterr().out
    assert resumed.fingerprint == prepare("meshes", meshes, tmp_path / "whole").fingerprint


@pytest.mark.slow
def test_beam_writes_the_same_dataset(meshes, tmp_path, monkeypatch):
    pytest.importorskip("apache_beam")
    write(meshes / "junk.obj", "junk")
    local, here = prepare("meshes", meshes, tmp_path / "local"), []

    def watched(function, items, *rest):
        here.extend(piece.job.entry.id for piece in items)
        return attempts(function, items, *rest)

    monkeypatch.setattr("data_prep.writer.attempts", watched)
    assert prepare("meshes", meshes, tmp_path / "beam", "--beam").fingerprint == local.fingerprint
    assert here == ["junk.obj"]
    index = json.loads((tmp_path / "beam/recon_jax.json").read_text())
    assert list(index["skipped"].values()) == ["it holds no triangles"]
