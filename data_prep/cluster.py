"""Makes pieces on Apache Beam. Its workers must see the source and the output at the same paths."""

import shlex
from collections.abc import Sequence

from data_prep.errors import UserError
from data_prep.parallel import attempt
from data_prep.pieces import Piece

# Beam's own default would download a runner.
_LOCAL_RUNNER = "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"


def make_on_beam(pieces: Sequence[Piece], options: str) -> None:
    """Leaves the file of each piece that can be made. `options` are Beam's, as in a shell."""
    try:
        import apache_beam as beam
    except ImportError as error:
        raise UserError("--beam needs an extra: pip install 'recon-jax[beam]'") from error
    try:
        flags = [_LOCAL_RUNNER, *shlex.split(options)]
        pipeline = beam.Pipeline(options=beam.options.pipeline_options.PipelineOptions(flags))
    except ValueError as error:
        raise UserError(f"--beam is '{options}', which Beam refuses: {error}") from error
    with pipeline:
        _ = pipeline | beam.Create(pieces) | beam.Map(_make)


def _make(piece: Piece) -> None:
    attempt(Piece.make, piece)
