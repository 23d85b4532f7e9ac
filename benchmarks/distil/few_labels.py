"""Runs `dml distil` and a timm fine-tune on the same draws of labels, with the same wall time.

    python -m benchmarks.distil.few_labels POOL TEST --labels 10 --seconds 300 --python PYTHON

dml starts with an empty cache. PYTHON has timm and psutil, and without it only dml runs. Any other
argument goes to `timm_peer.py`.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.distil import draws


def run_dml(labelled: Path, unlabelled: Path, folder: Path, seed: int) -> dict[str, float]:
    """Returns the figures of one whole command."""
    options = {"data": labelled, "unlabelled": unlabelled, "test-data": arguments.test.absolute()}
    options |= {"time": f"{arguments.seconds}s", "max-size": "1MB", "seed": seed, "out": "out"}
    command = [sys.executable, "-m", "dml", "distil", *(f"--{k}={v}" for k, v in options.items())]
    began, environment = time.monotonic(), os.environ | {"DML_CACHE": str(folder / "cache")}
    subprocess.run(command, check=True, cwd=folder, env=environment, stdout=sys.stderr)
    seconds = time.monotonic() - began
    result = json.loads((folder / "out/summary.json").read_text())["result"]
    models = {"file": result} | {key: result[key] for key in ("frozen", "baseline", "teacher")}
    figures = {name: 100 * model["test"]["accuracy"] for name, model in models.items()}
    figures |= {"float": 100 * (result["student"] or result["frozen"])["test"]["accuracy"]}
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    return figures | {"seconds": seconds, "most GB": peak}


def run_peer(labelled: Path, seed: int) -> dict[str, float]:
    """Returns the test accuracy of the fine-tune."""
    script = Path(__file__).with_name("timm_peer.py")
    command = [arguments.python, script, labelled, arguments.test, str(arguments.seconds)]
    output = subprocess.check_output([*command, f"--seed={seed}", *for_peer], text=True)
    return {"timm": 100 * float(output.split()[-1])}


def show(title: str, figures: dict[str, float]) -> None:
    print(f"{title}:", ", ".join(f"{name} {x:.1f}" for name, x in figures.items()), flush=True)


parser = draws.parser(__doc__)
parser.add_argument("--seconds", type=int, required=True)
parser.add_argument("--python")
parser.add_argument("--only-peer", action="store_true")
arguments, for_peer = parser.parse_known_args()
rows = []
for seed in arguments.seeds:
    with tempfile.TemporaryDirectory() as folder:
        labelled, unlabelled = draws.write(arguments, seed, Path(folder))
        row = {} if arguments.only_peer else run_dml(labelled, unlabelled, Path(folder), seed)
        rows.append(row | (run_peer(labelled, seed) if arguments.python else {}))
    show(f"Draw {seed}", rows[-1])
show("Mean", {name: float(np.mean([row[name] for row in rows])) for name in rows[0]})
