"""Measures how fast a cohort trains against the alternatives, and prints a Markdown table.

    python -m benchmarks.speed DATA.npz [--rounds 3] [--cohorts resnet20,resnet20 ...]

DATA is CIFAR-10 as a .npz. Needs Linux, PyTorch and an otherwise idle machine. The contenders take
turns in each round, so that a change in the machine's speed hits them all alike.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

COHORTS = [",".join(["resnet20"] * peers) for peers in (2, 4, 8)] + ["resnet20,mobilenet_v1_small"]
# TensorFlow's default for oneDNN depends on the processor, so it is set both ways.
CONTENDERS = {
    "bare step": ("bare", {}),
    "PyTorch": ("pytorch", {}),
    "authors, oneDNN off": ("authors", {"TF_ENABLE_ONEDNN_OPTS": "0"}),
    "authors, oneDNN on": ("authors", {"TF_ENABLE_ONEDNN_OPTS": "1"}),
}


def end_to_end(data: str, nets: str) -> dict[str, float]:
    """Runs `dml train` for some steps. The speed that it reports omits validation and saving."""
    steps = 6 + 48 // len(nets.split(","))
    command = [sys.executable, "-m", "dml", "train", "--data", data, "--nets", nets]
    command += ["--out", "run", "--set", f"validate_every={steps}"]
    with tempfile.TemporaryDirectory() as folder:
        began, first_step = time.monotonic(), 0.0
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr:
                if "step 1/" in line:
                    first_step = time.monotonic() - began
                if f"step {steps}/" in line:
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    process.terminate()
        records = map(json.loads, Path(folder, "run/history.jsonl").read_text().splitlines())
        speed = next(r["metrics"]["images_per_second"] for r in records if not r["member"])
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1e6
    return {"dml train": speed, "first step, s": first_step, "peak memory, GB": peak}


def sgemm() -> float:
    """Returns the machine's present speed at float32 matrix products, in GFLOP/s."""
    matrix = np.ones((2048, 2048), np.float32)
    began = time.perf_counter()
    for _ in range(5):
        matrix @ matrix
    return 5 * 2 * 2048**3 / (time.perf_counter() - began) / 1e9


def measure(data: str, nets: str, rounds: int) -> list[dict[str, float]]:
    """Returns the figures of `dml train` and each contender's speed, for each round."""
    with ExitStack() as stack:
        waiting = {}
        for name, (module, variables) in CONTENDERS.items():
            command = [sys.executable, "-m", f"benchmarks.speed.{module}", data, nets]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"} | variables
            waiting[name] = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
        for process in waiting.values():
            process.stdout.readline()  # it has warmed up

        results = []
        for _ in range(rounds):
            figures = end_to_end(data, nets) | {"SGEMM, GFLOP/s": sgemm()}
            for name, process in waiting.items():
                print(file=process.stdin, flush=True)
                figures[name] = float(process.stdout.readline())
            print(nets, figures, file=sys.stderr, flush=True)
            results.append(figures)
    return results


def cells(rounds: list[dict[str, float]]) -> dict[str, str]:
    """Returns one cohort's column of the table, by row: the median and range over the rounds."""

    def spread(values: list[float]) -> str:
        low, middle, high = min(values), statistics.median(values), max(values)
        digits = 0 if middle >= 10 else 2
        return f"{middle:.{digits}f} ({low:.{digits}f}–{high:.{digits}f})"

    series = {name: [figures[name] for figures in rounds] for name in rounds[0]}
    speeds = series.pop("dml train")
    rows = {"`dml train`, images/s": speeds}
    for name in CONTENDERS:
        rows[f"÷ {name}"] = list(np.divide(speeds, series.pop(name)))
    return {name: spread(values) for name, values in (rows | series).items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=os.path.abspath)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cohorts", nargs="+", default=COHORTS)
    arguments = parser.parse_args()
    columns = [cells(measure(arguments.data, nets, arguments.rounds)) for nets in arguments.cohorts]
    print("| Median (range) |", " | ".join(arguments.cohorts), "|")
    print("|---|" + "--:|" * len(columns))
    for name in columns[0]:
        print(f"| {name} |", " | ".join(column[name] for column in columns), "|")
