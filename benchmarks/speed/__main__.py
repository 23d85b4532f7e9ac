"""How fast a cohort trains, against the alternatives. Prints a Markdown table.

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
    """`dml train`, stopped after a while. Its speed leaves out validation and saving."""
    steps = 6 + 48 // len(nets.split(","))
    command = [sys.executable, "-m", "dml", "train", "--data", data, "--nets", nets]
    command += ["--out", "run", "--set", f"validate_every={steps}"]
    with tempfile.TemporaryDirectory() as folder:
        began, first = time.monotonic(), 0.0
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr:
                if "step 1/" in line:
                    first = time.monotonic() - began
                if f"step {steps}/" in line:
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    process.terminate()
        records = map(json.loads, Path(folder, "run/history.jsonl").read_text().splitlines())
        speed = next(r["metrics"]["images_per_second"] for r in records if not r["member"])
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1e6
    return {"dml train": speed, "first step, s": first, "peak memory, GB": peak}


def sgemm() -> float:
    """GFLOP/s."""
    matrix = np.ones((2048, 2048), np.float32)
    began = time.perf_counter()
    for _ in range(5):
        matrix @ matrix
    return 5 * 2 * 2048**3 / (time.perf_counter() - began) / 1e9


def measure(data: str, nets: str, rounds: int) -> list[dict[str, float]]:
    with ExitStack() as stack:
        waiting = {}
        for name, (module, variables) in CONTENDERS.items():
            command = [sys.executable, "-m", f"benchmarks.speed.{module}", data, nets]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"} | variables
            waiting[name] = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
        for process in waiting.values():
            process.stdout.readline()  # it has warmed up

        found = []
        for _ in range(rounds):
            found.append(end_to_end(data, nets) | {"SGEMM, GFLOP/s": sgemm()})
            for name, process in waiting.items():
                print(file=process.stdin, flush=True)
                found[-1][name] = float(process.stdout.readline())
            print(nets, found[-1], file=sys.stderr, flush=True)
    return found


def cells(rounds: list[dict[str, float]]) -> dict[str, str]:
    def spread(values: list[float]) -> str:
        low, middle, high = min(values), statistics.median(values), max(values)
        digits = 0 if middle >= 10 else 2
        return f"{middle:.{digits}f} ({low:.{digits}f}–{high:.{digits}f})"

    own = {name: [one[name] for one in rounds] for name in rounds[0] if name not in CONTENDERS}
    ratios = {f"÷ {name}": [one["dml train"] / one[name] for one in rounds] for name in CONTENDERS}
    speed = {"`dml train`, images/s": own.pop("dml train")}
    return {name: spread(values) for name, values in (speed | ratios | own).items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=os.path.abspath)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cohorts", nargs="+", default=COHORTS)
    given = parser.parse_args()
    columns = [cells(measure(given.data, nets, given.rounds)) for nets in given.cohorts]
    print("| Median (range) |", " | ".join(given.cohorts), "|\n|---" + "|--:" * len(columns) + "|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(column[name] for column in columns), "|")
