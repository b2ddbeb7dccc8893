"""However a run is stopped, it resumes to the same weights."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support import (
    ROOT,
    assert_trees_equal,
    final_checkpoint,
    run_program,
    start_program,
    succeed,
    train_words,
)

from data_prep.errors import UserError
from recon_jax.main import main
from recon_jax.stopping import Stopped, deferred_stop
from recon_jax.training import progress
from recon_jax.training.checkpoints import Checkpoints
from recon_jax.training.run_folder import load_variables
from recon_jax.training.step import State

STAGES = ("autoencoder", "warmup", "teacher")


def assert_same_run(first, second):
    assert_trees_equal(*(load_variables(run / "weights.safetensors") for run in (first, second)))
    for stage in STAGES:
        assert_trees_equal(final_checkpoint(first, stage), final_checkpoint(second, stage))


def state(step):
    weights = np.random.default_rng(step).random(50_000, np.float32)
    return State(np.asarray(step, np.int32), {"params": {"w": weights}}, (), None)


def flip_a_bit(folder):
    file = max((f for f in folder.rglob("*") if f.is_file()), key=lambda f: f.stat().st_size)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def empty_every_file(folder):
    for file in filter(os.path.isfile, folder.rglob("*")):
        file.write_bytes(b"")


@pytest.mark.parametrize(
    "damage", [flip_a_bit, empty_every_file, lambda folder: shutil.rmtree(folder / "default")]
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, tmp_path, capsys):
    checkpoints = Checkpoints(tmp_path)
    for step in (1, 2, 3):
        checkpoints.save(step, state(step))
    assert sorted(folder.name for folder in tmp_path.iterdir()) == ["2", "3"]
    damage(tmp_path / "3")
    assert_trees_equal(Checkpoints(tmp_path).restore(state(0)), state(2))
    assert capsys.readouterr().out == f"{tmp_path / '3'} is damaged; falling back to step 2\n"
    damage(tmp_path / "2")
    with pytest.raises(UserError, match="every checkpoint in"):
        Checkpoints(tmp_path).restore(state(0))
    assert (tmp_path / "2").exists()


@pytest.mark.parametrize(
    "damage", [empty_every_file, lambda folder: shutil.rmtree(folder / "default")]
)
def test_a_damaged_older_checkpoint_is_in_nobodys_way(damage, tmp_path):
    for step in (1, 2):
        Checkpoints(tmp_path).save(step, state(step))
    damage(tmp_path / "1")
    checkpoints = Checkpoints(tmp_path)
    assert_trees_equal(checkpoints.restore(state(0)), state(2))
    checkpoints.save(3, state(3))
    assert sorted(folder.name for folder in tmp_path.iterdir()) == ["2", "3"]


def test_a_stop_waits_for_the_end_of_its_block():
    before, reached = signal.getsignal(signal.SIGTERM), []
    with pytest.raises(Stopped), deferred_stop() as must_stop:
        reached.append(must_stop())
        signal.raise_signal(signal.SIGTERM)
        reached.append(must_stop())
    assert reached == [False, True] and signal.getsignal(signal.SIGTERM) == before


def without_last_stage(run, folder):
    shutil.copytree(run, folder)
    (folder / "stages" / "teacher.safetensors").unlink()
    return folder


@pytest.mark.slow
def test_a_damaged_checkpoint_and_a_failing_preview_cost_nothing(
    run, data, tmp_path, monkeypatch, capsys
):
    copy = without_last_stage(run, tmp_path / "run")
    empty_every_file(copy / "checkpoints" / "teacher" / "12")
    monkeypatch.setattr(progress, "draw_sheet", lambda columns: 1 / 0)
    succeed(*train_words(data, copy))
    printed = capsys.readouterr().out
    assert "falling back to step 8" in printed and "no preview of step 12" in printed
    assert_same_run(run, copy)


@pytest.mark.slow
def test_tensorboard_reads_the_scalars_and_previews(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(run / "logs" / "warmup"), {"images": 0}).Reload()
    assert [each.step for each in events.Scalars("loss")] == list(range(1, 61))
    previews = events.Images("preview")
    assert [each.step for each in previews] == list(range(10, 61, 10))
    assert len({each.encoded_image_string for each in previews}) == 6


@pytest.mark.slow
def test_sigterm_and_ctrl_c_save_first_and_a_second_trainer_is_refused(
    run, data, tmp_path, refusal
):
    words, earlier = train_words(data, tmp_path), None
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's job ignores it
    for number, sign in (signal.SIGTERM, "warmup 10/"), (signal.SIGINT, "warmup 40/"):
        with start_program(words) as process:
            lines = []
            assert any(lines.append(line) or line.startswith(sign) for line in process.stdout)
            process.send_signal(signal.SIGSTOP)
            assert "another process is training" in refusal(*words)
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            output = process.stdout.read()
        assert process.returncode == 128 + number and "Traceback" not in output
        assert earlier is None or f"warmup: resuming from step {earlier}\n" in lines
        earlier, _ = final_checkpoint(tmp_path, "warmup")
        assert f"warmup: saved step {earlier} before stopping" in output
    signal.signal(signal.SIGINT, handler)
    run_program(words)
    assert_same_run(run, tmp_path)


@pytest.mark.slow
def test_a_stop_between_checkpoints_changes_nothing(run, data, tmp_path, monkeypatch):
    step = progress.Progress.step

    def stopping(self, number, metrics):
        if (self._stage, number) == ("warmup", 23):
            signal.raise_signal(signal.SIGTERM)
        step(self, number, metrics)

    monkeypatch.setattr(progress.Progress, "step", stopping)
    assert main(train_words(data, tmp_path)) == 128 + signal.SIGTERM
    assert final_checkpoint(tmp_path, "warmup")[0] == 24
    succeed(*train_words(data, tmp_path))
    assert_same_run(run, tmp_path)


def drafts(run):
    """The files and checkpoints that are being written, or were when a kill came."""
    found = set()
    for pattern in ("checkpoints/*/*tmp*", "stages/.incomplete-*", ".incomplete-*"):
        for path in run.glob(pattern):
            with contextlib.suppress(FileNotFoundError):
                found.add((path, path.stat().st_ctime_ns))
    return found


def checkpoints_of(run):
    return {path for path in run.glob("checkpoints/*/*") if path.name.isdecimal()}


@pytest.mark.slow
def test_twenty_kills_at_random_moments_and_in_saves(data, tmp_path):
    # With this many checkpoints, no restart can finish the run before its kill.
    changes = {"autoencoder.checkpoints": 5, "warmup.checkpoints": 10, "teacher.checkpoints": 12}
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    run_program(train_words(data, whole, changes))
    rng, in_saves = np.random.default_rng(0), 0
    for kill in range(20):
        old, stale = checkpoints_of(killed), drafts(killed)
        with start_program(train_words(data, killed, changes)) as process:
            assert any(line.startswith("Run: ") for line in process.stdout)
            if kill % 5 == 0:  # while it loads, restores or compiles
                time.sleep(rng.uniform(0, 1))
            else:
                while checkpoints_of(killed) <= old and process.poll() is None:
                    time.sleep(0.002)
                stale = drafts(killed)
                while kill % 2 and drafts(killed) <= stale and process.poll() is None:
                    time.sleep(0.001)
                time.sleep(rng.uniform(0, 0.02 if kill % 2 else 0.15))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        in_saves += bool(drafts(killed) - stale)
    assert in_saves >= 3 and (killed / "checkpoints" / "teacher").exists()
    assert "teacher: resuming from step" in run_program(train_words(data, killed, changes))
    assert_same_run(whole, killed)
    assert not drafts(killed)


# Trains on a tiny disk of its own, which is given more room each time that the run fails.
_FULL_DISK = """
mount -t tmpfs -o size=4k tmpfs "$DISK" || exit 77
for size in $SIZES; do
  mount -o remount,size=${size}k "$DISK"
  "$@" > "$OUT/$size.txt" 2>&1
  echo $?
done
cp -r "$DISK/run" "$OUT"
"""


@pytest.mark.slow
def test_a_full_disk_stops_a_run_in_one_line_and_it_resumes(run, data, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    kept = [f for f in run.rglob("*") if f.is_file() and "eval" not in f.relative_to(run).parts]
    needed = sum(-(-file.stat().st_size // 4096) * 4 for file in kept)
    sizes = [8, needed // 8, needed // 3, 2 * needed // 3, 50_000]
    program = [sys.executable, "-m", "recon_jax.main", *train_words(data, disk / "run")]
    places = {"DISK": disk, "OUT": tmp_path, "PYTHONPATH": ROOT / "tests"}
    result = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", _FULL_DISK, "sh", *program],
        env=os.environ | places | {"SIZES": " ".join(map(str, sizes))},
        capture_output=True,
        text=True,
        timeout=900,
    )
    if not result.stdout:
        pytest.skip(f"a small disk cannot be mounted here: {result.stderr}")
    assert result.stdout.split() == ["1", "1", "1", "1", "0"]
    for size in sizes[:-1]:
        output = (tmp_path / f"{size}.txt").read_text()
        assert "Traceback" not in output and "No space left" in output.splitlines()[-1], output
    assert_same_run(run, tmp_path / "run")
