"""How much higher one recipe's IoU is than another's, object by object, over their seeds' runs.

Each run must have been scored by `recon-jax evaluate` on the same data with the same --views.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.timing import print_row
from recon_jax.evaluation.summary import interval
from recon_jax.training.run_folder import RunFolder


def scores(runs: list[Path], split: str) -> tuple[np.ndarray, list[tuple]]:
    """(runs, counts of views, objects) IoUs, and what each run was scored on."""
    reports = [json.loads(RunFolder(run).evaluation(split).read_bytes()) for run in runs]
    values = [[[o["iou"] for o in r["objects"]] for r in each["results"]] for each in reports]
    scored = [
        (r["data"]["fingerprint"], *(each["views"] for each in r["results"])) for r in reports
    ]
    return np.array(values), scored


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=Path, nargs="+", required=True)
    parser.add_argument("--second", type=Path, nargs="+", required=True)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    values, scored = scores(arguments.first + arguments.second, arguments.split)
    if len(set(scored)) > 1:
        raise SystemExit("the runs were scored on different data or counts of views")
    first, second = np.split(values, [len(arguments.first)])
    print_row(["Views", "First, each run", "Second, each run", "Gain, with 95% interval"])
    print_row(["---"] * 4)
    for column, views in enumerate(scored[0][1:]):
        sides = first[:, column], second[:, column]
        gain = interval(sides[0].mean(axis=0) - sides[1].mean(axis=0))
        means = (", ".join(f"{mean:.3f}" for mean in side.mean(axis=1)) for side in sides)
        print_row([views, *means, f"{gain['mean']:+.3f} ± {gain['margin']:.3f}"])
