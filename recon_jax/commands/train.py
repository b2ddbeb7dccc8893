"""The command line of `train`."""

import argparse
import shlex
import time
from pathlib import Path

from recon_jax.commands.arguments import add_hosts, joined_hosts, path
from recon_jax.commands.evaluate import report_run


def add_train(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Change any setting with --config.KEY=VALUE: --config.data.labelled_fraction=0.2"
    )
    parser.set_defaults(command=_train)
    parser.add_argument("--config", required=True, help="FILE[:PRESET], as configs/ssmp.py:small")
    parser.add_argument("--data", type=path, help="a prepared dataset (procedural furniture)")
    parser.add_argument("--workdir", type=path, help="the run's folder (runs/CONFIG_PRESET)")
    parser.add_argument("--warm-start", help="a run, an export or hf://OWNER/NAME to start from")
    add_hosts(parser)


def _train(arguments: argparse.Namespace) -> None:
    with joined_hosts(arguments):
        _train_and_score(arguments)


def _train_and_score(arguments: argparse.Namespace) -> None:
    started = time.monotonic()
    from recon_jax.config import ConfigFile

    config = ConfigFile(arguments.config)
    start = {"warm_start": arguments.warm_start} if arguments.warm_start else {}
    settings = config.settings(arguments.changes | start)
    suffix = "" if config.preset == config.presets[0] else f"_{config.preset}"
    workdir = arguments.workdir or Path("runs", config.path.stem + suffix)
    print(
        f"Preset:  {config.preset} (choose with --config={config.path.name}:PRESET from "
        f"{', '.join(config.presets)}; change a setting with --config.KEY=VALUE)",
        flush=True,
    )
    from recon_jax.methods import method_class
    from recon_jax.settings import code_named
    from recon_jax.training.run import train

    dataset = train(settings, arguments.data, workdir)
    # A user's test split stays unseen until they ask for it.
    split = "validation" if arguments.data else "test"
    truth = method_class(settings.method).truth
    if rows := dataset.rows_with(truth, split, settings.data.category):
        views = sorted({1, min(settings.data.views, *(row.views for row in rows))})
        # A picture that has its own background cannot be put on another.
        for cluttered in [False] if all(r.opaque for r in rows) else settings.data.clutter_kinds:
            options = {"views": views, "cluttered": cluttered}
            report_run(workdir, arguments.data, split, trust_code=True, **options)
    following = ["recon-jax", "predict", str(workdir), "IMAGE", "--out", "shape.ply"]
    following += ["--trust-code"] * any(code_named(settings.model_dump()))
    print(f"Took {time.monotonic() - started:.0f} s. Next: {shlex.join(following)}")
