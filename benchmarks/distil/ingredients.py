"""Adds the ingredients of `dml distil` one by one, and prints the test accuracy after each.

python -m benchmarks.distil.ingredients DATA UNLABELLED [STEPS]
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import dml
from benchmarks.distil.settings import NET, distilled


def accuracy(recipe: dict) -> float:
    with tempfile.TemporaryDirectory() as folder:
        run = dml.train(recipe, out=f"{folder}/run", tracking_uri="none")
    return run.summary["peers"][0]["test"]["accuracy"]


if __name__ == "__main__":
    data, unlabelled, steps = [*sys.argv[1:], "500"][:3]
    labelled = distilled(data, None, int(steps))
    alone = labelled | {"teachers": []}
    rows = {
        "The net alone, from random weights": alone | {"peers": [NET]},
        "From ImageNet weights": alone,
        "With the teacher's logits": labelled | {"distill": {"kl": labelled["distill"]["kl"]}},
        "With its embedding too": labelled,
        "With unlabelled photos too": distilled(data, unlabelled, int(steps)),
    }
    with ProcessPoolExecutor(2) as processes:
        for name, value in zip(rows, processes.map(accuracy, rows.values()), strict=True):
            print(f"| {name} | {value:.1%} |", flush=True)
