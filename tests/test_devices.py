"""Eight simulated devices, and two real processes, give what one device gives."""

import json
import shutil
import signal
import socket

import numpy as np
import pytest
from support import (
    ROOT,
    final_checkpoint,
    guided_words,
    run_program,
    scalars,
    start_program,
    succeed,
    train_words,
    voxel_words,
)

from recon_jax.data.dataset import Dataset
from recon_jax.training.run_folder import RunFolder, load_variables

pytestmark = pytest.mark.slow

EIGHT = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
SHARDED = {"devices.shard_parameters": True}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_pair(*commands, devices=2):
    """Two processes over loopback, each with its own words."""
    address = f"--coordinator=127.0.0.1:{free_port()}"
    environment = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return [
        start_program([*words, address, "--processes=2", f"--process={number}"], **environment)
        for number, words in enumerate(commands)
    ]


def finish(processes, status=0):
    try:
        outputs = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [status] * 2, outputs
    assert not any("Traceback" in output for output in outputs), outputs
    return outputs


def rewound(run, folder, stage, keep=()):
    """A copy that must repeat the stage, from the checkpoint to keep or else from its start."""
    shutil.copytree(run, folder)
    RunFolder(folder).stage_result(stage).unlink()
    shutil.rmtree(folder / "logs" / stage)
    for checkpoint in (folder / "checkpoints" / stage).iterdir():
        if checkpoint.name not in keep:
            shutil.rmtree(checkpoint)
    return folder


def assert_same_losses(run, other, stage, steps):
    expected, found = (scalars(folder, stage, "loss") for folder in (run, other))
    np.testing.assert_allclose(*([each[n] for n in steps] for each in (found, expected)), rtol=1e-4)


def objects(run, split):
    results = json.loads((run / "eval" / f"{split}.json").read_text())["results"]
    return [each for result in results for each in result["objects"]]


def assert_same_scores(found, expected):
    assert [each["id"] for each in found] == [each["id"] for each in expected]
    scores = ([each["chamfer"] for each in side] for side in (found, expected))
    np.testing.assert_allclose(*scores, rtol=1e-4)


@pytest.mark.parametrize(
    ("stage", "changes"), [("warmup", {}), ("warmup", SHARDED), ("teacher", SHARDED)]
)
def test_eight_devices_give_the_losses_and_scores_of_one(stage, changes, run, data, tmp_path):
    # The stage starts from the same weights, so that rounding does not compound from earlier ones.
    folder = rewound(run, tmp_path / "run", stage)
    output = run_program(train_words(data, folder, changes), **EIGHT)
    assert "Devices: 8 x cpu" in output
    advice = "teacher: using 4 of 8 devices; to use all, make --config.teacher.batch_size 8"
    assert (advice in output) == ("using" in output) == (stage == "teacher")
    assert_same_losses(run, folder, stage, range(1, 11))
    on_eight = objects(folder, "validation")
    succeed("evaluate", folder, "--split=validation")
    assert_same_scores(on_eight, objects(folder, "validation"))


def test_two_processes_resume_one_devices_run_and_one_device_resumes_theirs(run, data, tmp_path):
    folder, elsewhere = rewound(run, tmp_path / "run", "warmup", ["50"]), tmp_path / "elsewhere"
    shutil.rmtree(folder / "checkpoints" / "teacher")
    shutil.rmtree(folder / "logs" / "teacher")
    RunFolder(folder).stage_result("teacher").unlink()
    lead, other = pair = start_pair(*(train_words(data, f, SHARDED) for f in (folder, elsewhere)))
    lines = []
    assert any(lines.append(line) or line.startswith("teacher 4/") for line in lead.stdout), lines
    other.send_signal(signal.SIGTERM)
    said, _ = finish(pair, 128 + signal.SIGTERM)
    assert "warmup: resuming from step 50\n" in lines and "4 x cpu in 2 processes" in "".join(lines)
    stopped, _ = final_checkpoint(folder, "teacher")
    assert 4 <= stopped < 12 and f"saved step {stopped} before stopping" in said
    assert_same_losses(run, folder, "warmup", range(51, 56))
    validation = (scalars(each, "warmup", "validation")[60] for each in (run, folder))
    assert next(validation) == pytest.approx(next(validation), rel=1e-3)
    assert not elsewhere.exists() and len(list((folder / "logs" / "teacher").iterdir())) == 1

    assert f"teacher: resuming from step {stopped}" in run_program(train_words(data, folder))
    assert_same_losses(run, folder, "teacher", range(1, 13))


@pytest.mark.parametrize(
    ("words", "fitted"), [(guided_words, "index"), (voxel_words, "mean_shapes")]
)
def test_two_processes_fit_once_and_train_as_one(words, fitted, data, tmp_path):
    one, two, elsewhere = (tmp_path / name for name in ("one", "two", "elsewhere"))
    changes = {"train.steps": 5, "train.checkpoints": 1, "train.optimiser": "adamw"}
    changes |= {"train.learning_rate": 1e-3}
    others = changes | {"devices.input_workers": int(fitted == "index")}
    pair = start_pair(*(words(data, folder, others) for folder in (two, elsewhere)), devices=1)
    said, silent = finish(pair)
    succeed(*words(data, one, changes))
    assert said.count(f"{fitted}: fitted to 32 shapes") == 1 and not elsewhere.exists()
    assert not [line for line in silent.splitlines() if not line.startswith("[Gloo]")]
    expected, found = (load_variables(RunFolder(f).stage_result(fitted)) for f in (one, two))
    np.testing.assert_equal(found, expected)
    assert_same_losses(one, two, "train", range(1, 6))


def test_slurms_tasks_score_each_object_once_even_if_one_has_none(stored, data, tmp_path):
    run, address = stored("guided_run"), f"127.0.0.1:{free_port()}"
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": "2"}
    job |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    job |= {"SLURM_STEP_NUM_NODES": "1", "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    for dataset in (data, ROOT / "tests" / "formats" / "1" / "data"):  # 8 test objects, and 1
        finish(
            [
                start_program(
                    ["evaluate", folder, f"--data={dataset}", "--views=1,2", "--distributed"],
                    **job | {"SLURM_PROCID": task, "SLURM_LOCALID": task},
                )
                for task, folder in (("0", run), ("1", tmp_path / "elsewhere"))
            ]
        )
        found = objects(run, "test")
        assert [each["id"] for each in found] == 2 * [r.id for r in Dataset(dataset).rows("test")]
        succeed("evaluate", run, f"--data={dataset}", "--views=1,2")
        assert_same_scores(found, objects(run, "test"))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"teacher.batch_size": 6},) * 2
        + ("is 6, which does not divide among 4 devices; use 4 or 8",),
        ({}, {"seed": 1}, "processes 0 and 1 have different settings"),
        ({}, {"data.category": "boat"}, "on process 1, config.data.category is 'boat'"),
    ],
)
def test_a_mistake_ends_both_processes_at_the_start(first, second, message, data, tmp_path):
    pair = start_pair(*(train_words(data, tmp_path / "run", each) for each in (first, second)))
    assert all(message in output.splitlines()[-1] for output in finish(pair, 1))
    assert not (tmp_path / "run").exists()
