"""RealPoint3D's Table 1 from runs that `recon-jax evaluate` has scored clean and `--cluttered`.

Each cell has its 95% interval over objects. The last row is paired with the last run.
"""

import argparse
import collections
import json
from pathlib import Path

from benchmarks.timing import print_row
from recon_jax.evaluation.summary import interval
from recon_jax.training.run_folder import RunFolder

_CATEGORIES = 5  # the commonest, as many as the paper has
_SCORES = {"chamfer": ("Chamfer", 2), "f_score": ("F-score", 3), "point_iou": ("Point IoU", 3)}


def cell(values: list[float], digits: int = 1, sign: str = "") -> str:
    mean, margin = interval(values).values()
    return f"{mean:{sign}.{digits}f}" + ("" if margin is None else f" ± {margin:.{digits}f}")


def print_table(runs: list[Path], split: str, cluttered: bool) -> None:
    reports = [json.loads(RunFolder(r).evaluation(split, cluttered).read_bytes()) for r in runs]
    columns = [report["results"][0]["objects"] for report in reports]
    if len({tuple(each["id"] for each in column) for column in columns}) > 1:
        raise SystemExit("the runs were scored on different objects")
    print()
    print_row(["Cluttered" if cluttered else "Clean", *(run.name for run in runs)])
    print_row(["---"] * (len(runs) + 1))
    counts = collections.Counter(each["category"] for each in columns[0])
    for category, count in [*counts.most_common(_CATEGORIES), (None, len(columns[0]))]:
        kept = ([o for o in column if category in (None, o["category"])] for column in columns)
        cells = (cell([o["squared_chamfer"] for o in objects]) for objects in kept)
        print_row([f"Squared, {category or 'all'} ({count})", *cells])
    for score, (title, digits) in _SCORES.items():
        print_row([f"{title}, all", *(cell([o[score] for o in c], digits) for c in columns)])
    gaps = (
        cell([a["chamfer"] - b["chamfer"] for a, b in zip(c, columns[-1], strict=True)], 2, "+")
        for c in columns[:-1]
    )
    print_row([f"Chamfer above {runs[-1].name}'s", *gaps, ""])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    for cluttered in (False, True):
        print_table(arguments.runs, arguments.split, cluttered)
