"""Compares the time to one accuracy with a PyTorch loop that runs the teacher on every batch.

    python -m benchmarks.distil.against_pytorch DATA UNLABELLED [--steps 400] [--python PYTHON]

DATA has `train` and `test` folders. The loop trains for `--steps`, and its test accuracy becomes
the target. `dml train` then gets the same steps, and a quarter more each time until it is level.
Each time is that of a whole process, and dml starts with an empty cache. PYTHON needs timm,
transformers and scikit-learn.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.distil.settings import distilled

MAX_TRIES = 4


def run_dml(recipe: dict) -> tuple[float, float]:
    """Returns the test accuracy and the seconds of one `dml train`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "recipe.yaml").write_text(yaml.safe_dump(recipe))
        command = [sys.executable, "-m", "dml", "train", "recipe.yaml", "--out=run"]
        options = {"cwd": folder, "env": os.environ | {"DML_CACHE": folder}, "stdout": sys.stderr}
        began = time.monotonic()
        subprocess.run([*command, "--tracking-uri=none"], check=True, **options)
        seconds = time.monotonic() - began
        summary = json.loads(Path(folder, "run/summary.json").read_text())
    return summary["peers"][0]["test"]["accuracy"], seconds


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=os.path.abspath)
parser.add_argument("unlabelled", type=os.path.abspath)
parser.add_argument("--steps", type=int, default=400)
parser.add_argument("--python", default=sys.executable)
arguments = parser.parse_args()
data, unlabelled, steps = arguments.data, arguments.unlabelled, arguments.steps

loop = [arguments.python, Path(__file__).with_name("pytorch_loop.py"), data, unlabelled, str(steps)]
began = time.monotonic()
target = float(subprocess.check_output(loop, text=True).split()[-1])
their_seconds = time.monotonic() - began
print(f"PyTorch: {target:.1%} after {steps} steps, in {their_seconds:.0f} s", flush=True)
for _ in range(MAX_TRIES):
    recipe = distilled(data, unlabelled, steps)
    recipe["teachers"][0]["max_test_images"] = 1  # the loop does not test its teacher
    accuracy, seconds = run_dml(recipe)
    ratio = f"{their_seconds / seconds:.1f} times shorter" if accuracy >= target else "not level"
    print(f"dml: {accuracy:.1%} after {steps} steps, in {seconds:.0f} s: {ratio}", flush=True)
    if accuracy >= target:
        break
    steps += steps // 4
