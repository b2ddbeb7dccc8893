"""The command line. Each command imports what it needs when it runs, so the others start fast."""

import argparse
import os
import re
import shlex
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from data_prep.errors import UserError
from data_prep.files import cache_folder
from recon_jax.huge_pages import restart_with_huge_pages
from recon_jax.prepare_command import add_axes, add_sources

_PROGRAM = "recon-jax"
_SETTING = "--config."
_NEGATIVE = re.compile(r"-[xyzXYZ]|-[\d.]+,.*")  # values that argparse would take for options


def launch() -> int:
    """`main` as the process's entry point."""
    if "train" in _with_command(sys.argv[1:])[:1]:
        restart_with_huge_pages()
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ.update(_compilation_cache())
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return main()


def _compilation_cache() -> dict[str, str]:
    """JAX's settings that spare a second call, or a resumed run, from compiling again."""
    return {
        "JAX_COMPILATION_CACHE_DIR": str(cache_folder() / "compiled"),
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**30),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns the exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _say("warning", message)  # type: ignore
            arguments = _parse(_with_command(sys.argv[1:] if argv is None else argv))
            arguments.command(arguments)
    except (UserError, OSError) as error:
        _say("error", error)
        return 1
    except KeyboardInterrupt:
        _say("interrupted", "the same command resumes a preparation or a training run")
        return 130
    return 0


def _say(kind: str, message: object) -> None:
    print(f"{_PROGRAM}: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)


def _train(arguments: argparse.Namespace) -> None:
    started = time.monotonic()
    from recon_jax.config import ConfigFile

    config = ConfigFile(arguments.config)
    settings = config.settings(arguments.changes)
    suffix = "" if config.preset == config.presets[0] else f"_{config.preset}"
    workdir = arguments.workdir or Path("runs", config.path.stem + suffix)
    print(
        f"Preset:  {config.preset} (choose with --config={config.path.name}:PRESET from "
        f"{', '.join(config.presets)}; change a setting with --config.KEY=VALUE)",
        flush=True,
    )
    from recon_jax.methods import method_class
    from recon_jax.training.run import train

    dataset = train(settings, arguments.data, workdir)
    # A user's test split stays unseen until they ask for it.
    split = "validation" if arguments.data else "test"
    if rows := dataset.rows_with(
        method_class(settings.method).truth, split, settings.data.category
    ):
        views = min(settings.data.views, *(row.views for row in rows))
        for cluttered in settings.data.clutter_kinds:
            _report(workdir, arguments.data, split, views=sorted({1, views}), cluttered=cluttered)
    following = shlex.join([_PROGRAM, "predict", str(workdir), "IMAGE", "--out", "shape.ply"])
    print(f"Took {time.monotonic() - started:.0f} s. Next: {following}")


def _evaluate(arguments: argparse.Namespace) -> None:
    names = "views", "true_category", "cluttered", "backgrounds", "point_cells", "only"
    options = {name: getattr(arguments, name) for name in names}
    _report(arguments.run, arguments.data, arguments.split, **options)


def _report(run: Path, data: Path | None, split: str, **options: Any) -> None:
    from recon_jax.evaluation.scoring import evaluate
    from recon_jax.evaluation.tables import format_report
    from recon_jax.training.run_folder import RunFolder

    report = evaluate(run, data, split, **options)
    print(format_report(report))
    scores = RunFolder(run).evaluation(split, bool(report["protocol"]["backgrounds"]))
    print(f"Wrote {scores}, and inputs, predictions and truths to {scores.with_suffix('.png')}")


def _predict(arguments: argparse.Namespace) -> None:
    from recon_jax.inference.shape import checked_suffix

    checked_suffix(arguments.out)
    if arguments.out.exists() and not arguments.overwrite:
        raise UserError(f"{arguments.out} already exists; choose another --out or add --overwrite")
    from recon_jax.inference.model import load

    where = {"masks": arguments.mask, "boxes": arguments.box}
    shape = load(arguments.run).reconstruct(arguments.images, arguments.category, **where)
    shape.save(arguments.out)
    size = f"{len(shape.points):,} points"
    size = size if shape.voxels is None else f"{shape.voxels.sum():,} full cells"
    print(f"Wrote {arguments.out}: {size}" + f", category {shape.category}" * bool(shape.category))
    for number, match in enumerate(shape.retrieved):
        role = "Also similar:" if number else "Retrieved:   "
        print(f"{role} {match.id!r} in {match.category!r}, similarity {match.similarity:.3f}")


def _add(arguments: argparse.Namespace) -> None:
    from recon_jax.inference.model import load

    options = {name: getattr(arguments, name) for name in ("category", "overwrite", "up", "front")}
    ids = load(arguments.run).add_shapes(*arguments.meshes, **options)
    print(f"Added {len(ids):,} shape{'s' * (len(ids) > 1)} to the index of {arguments.run}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`")


def _path(text: str) -> Path:
    """Expands `~`, which shells leave alone after `--data=`."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def _counts(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as 1,3,8")
    return sorted({int(part) for part in text.split(",")})


def _box(text: str) -> list[float]:
    try:
        left, top, right, bottom = map(float, text.split(","))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"'{text}' is not LEFT,TOP,RIGHT,BOTTOM") from error
    return [left, top, right, bottom]


def _with_command(words: Sequence[str]) -> list[str]:
    """Options without a command mean `train`."""
    implied = words and words[0].startswith("--") and words[0] != "--help"
    return ["train", *words] if implied else list(words)


def _parse(words: list[str]) -> argparse.Namespace:
    changes, remaining = {}, iter(words)
    rest: list[str] = []
    for word in remaining:
        if word.startswith(_SETTING) and words[0] == "train":
            name, equals, value = word.removeprefix(_SETTING).partition("=")
            changes[name] = value if equals else next(remaining, "")
        elif rest and rest[-1].startswith("--") and _NEGATIVE.fullmatch(word):
            rest[-1] += f"={word}"
        else:
            rest.append(word)
    return _parser().parse_args(rest, argparse.Namespace(changes=changes))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=_PROGRAM, description="Turn pictures of an object into its 3D shape.")
    commands = parser.add_subparsers(required=True, metavar="{prepare,train,evaluate,predict,add}")

    add_sources(commands.add_parser("prepare", help="make a dataset"), _path)

    train = commands.add_parser(
        "train",
        help="train a model, or resume its run",
        epilog="Change any setting with --config.KEY=VALUE: --config.data.labelled_fraction=0.2",
    )
    train.set_defaults(command=_train)
    train.add_argument("--config", required=True, help="FILE[:PRESET], as configs/ssmp.py:small")
    train.add_argument("--data", type=_path, help="a prepared dataset (procedural furniture)")
    train.add_argument("--workdir", type=_path, help="the run's folder (runs/CONFIG_PRESET)")

    evaluate = commands.add_parser("evaluate", help="score a run")
    evaluate.set_defaults(command=_evaluate)
    evaluate.add_argument("run", type=_path, help="a run's folder")
    evaluate.add_argument("--data", type=_path, help="a prepared dataset (the run's own)")
    evaluate.add_argument("--split", choices=("train", "validation", "test"), default="test")
    evaluate.add_argument("--views", type=_counts, default=[1], help="counts, as 1,3,8 (1)")
    evaluate.add_argument("--only", choices=("photos", "renderings"), help="score those (both)")
    evaluate.add_argument(
        "--true-category", action="store_true", help="tell the model each object's category"
    )
    evaluate.add_argument(
        "--cluttered", action="store_true", help="put the pictures on held-out backgrounds"
    )
    evaluate.add_argument("--backgrounds", type=_path, help="a folder of them (the run's own)")
    evaluate.add_argument(
        "--point-cells",
        choices=("marked", "dilated", "filled"),
        default="marked",
        help="how points become cells, for their IoU (marked)",
    )

    predict = commands.add_parser("predict", help="reconstruct one object")
    predict.set_defaults(command=_predict)
    predict.add_argument("run", type=_path, help="a run's folder")
    predict.add_argument("images", type=_path, nargs="+", help="views of the object")
    predict.add_argument(
        "--out",
        type=_path,
        required=True,
        help="a .ply, .glb, .obj or .npy file, or for a grid .stl or .binvox",
    )
    predict.add_argument("--mask", type=_path, action="append", help="of the object, once a view")
    predict.add_argument(
        "--box", type=_box, action="append", help="LEFT,TOP,RIGHT,BOTTOM, likewise"
    )
    predict.add_argument("--category", help="the object's category (the model chooses)")
    predict.add_argument("--overwrite", action="store_true", help="replace an existing --out")

    add = commands.add_parser("add", help="add shapes to a RealPoint3D run's index")
    add.set_defaults(command=_add)
    add.add_argument("run", type=_path, help="a run's folder")
    add.add_argument("meshes", type=_path, nargs="+", help="mesh files, or folders of them")
    add.add_argument("--category", help="for all of them (their folders' names)")
    add_axes(add)
    add.add_argument("--overwrite", action="store_true", help="replace shapes added before")
    return parser


if __name__ == "__main__":
    sys.exit(launch())
