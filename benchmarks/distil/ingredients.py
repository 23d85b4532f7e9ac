"""Adds the ingredients of the student's training one by one, and prints its test accuracy.

    python -m benchmarks.distil.ingredients DIR [STEPS]

DIR is a folder of `dml distil` that had unlabelled and test images. Its teachers are used again.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import yaml

import dml


def accuracy(recipe: dict) -> float:
    with tempfile.TemporaryDirectory() as folder:
        run = dml.train(recipe, out=f"{folder}/run", tracking_uri="none")
    return run.summary["peers"][0]["test"]["accuracy"]


def recipes(folder: Path, steps: int) -> dict[str, dict]:
    """Returns the recipe of each row."""
    shared = yaml.safe_load((folder / "pipeline.yaml").read_text())
    stages = shared.pop("stages")
    student, first = stages["student"]["distil"], stages["teachers"]["teach"]["peers"][0]
    shared |= {"steps": steps, "validate_every": steps, "checkpoint_every": steps}
    alone = shared | {"peers": [student["peers"][0] | first]}
    taught = alone | {
        "teachers": [{"path": str(folder / "teachers/cohort.targets")}],
        "data": shared["data"] | student["data"],
        **{key: student[key] for key in ("distill", "batch_size", "unlabelled_ratio")},
    }
    fitted = student["peers"][0] | {"init": str(folder / "teachers")}
    return {
        "The labels alone": alone,
        "With the cohort's logits": taught | {"distill": {"kl": student["distill"]["kl"]}},
        "With its embedding too": taught,
        "The same from the frozen model's head": taught | {"peers": [fitted]},
    }


if __name__ == "__main__":
    folder, steps = [*sys.argv[1:], "300"][:2]
    rows = recipes(Path(folder).absolute(), int(steps))
    with ProcessPoolExecutor(2) as processes:
        for name, value in zip(rows, processes.map(accuracy, rows.values()), strict=True):
            print(f"| {name} | {value:.1%} |", flush=True)
