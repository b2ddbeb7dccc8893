"""The command lines of `add`, `export` and `demo`."""

import argparse
import importlib.util

from data_prep.errors import UserError
from recon_jax.commands.arguments import add_axes, add_model, counts, path


def add_add(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_add)
    add_model(parser, "a run's folder")
    parser.add_argument("meshes", type=path, nargs="+", help="mesh files, or folders of them")
    parser.add_argument("--category", help="for all of them (their folders' names)")
    add_axes(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace shapes added before")


def add_export(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_export)
    add_model(parser, "a run's folder")
    parser.add_argument("--out", type=path, required=True, help="a new folder")
    programs = parser.add_mutually_exclusive_group()
    programs.add_argument("--views", type=counts, help="counts for StableHLO, as 1,3,8 (1 to 24)")
    programs.add_argument(
        "--no-stablehlo", dest="views", action="store_const", const=[], help="write weights alone"
    )


def add_demo(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_demo)
    add_model(parser, "a run's folder, an export or hf://OWNER/NAME")
    parser.add_argument("--port", type=int, help="on 127.0.0.1 (the first free one from 7860)")


def _add(arguments: argparse.Namespace) -> None:
    from recon_jax.inference.model import load

    options = {name: getattr(arguments, name) for name in ("category", "overwrite", "up", "front")}
    model = load(arguments.run, trust_code=arguments.trust_code)
    ids = model.add_shapes(*arguments.meshes, **options)
    print(f"Added {len(ids):,} shape{'s' * (len(ids) > 1)} to the index of {arguments.run}")


def _export(arguments: argparse.Namespace) -> None:
    from recon_jax.inference.card import shapes_held
    from recon_jax.inference.export import export

    model = export(arguments.run, arguments.out, arguments.views, trust_code=arguments.trust_code)
    print(f"Wrote {arguments.out}, with its model card in README.md", shapes_held(model), sep="\n")


def _demo(arguments: argparse.Namespace) -> None:
    if not importlib.util.find_spec("gradio"):
        raise UserError("the demo needs an extra: pip install 'recon-jax[demo]'")
    if arguments.port is not None and not 0 < arguments.port < 2**16:
        raise UserError(f"--port is {arguments.port}; give one from 1 to 65535")
    from recon_jax.inference.demo import serve
    from recon_jax.inference.model import load

    serve(load(arguments.run, trust_code=arguments.trust_code), arguments.port)
