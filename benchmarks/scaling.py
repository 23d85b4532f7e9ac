"""Two one-core Ray workers against one one-core worker, at the same global batch.

Usage: python benchmarks/scaling.py DATA [ROUNDS]      (Linux, on an otherwise idle machine)
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPS = 30


def measure(data: str, workers: int) -> tuple[float, float]:
    """Seconds from the command to the end of the first step, and images a second after that."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:workers]))
    with tempfile.TemporaryDirectory() as folder:
        command = ["taskset", "-c", cores, sys.executable, "-m", "dml", "train", "--data", data]
        command += ["--nets", "resnet20,resnet20", "--workers", str(workers), "--out", "run"]
        command += ["--set", f"validate_every={STEPS}"]
        began, first = time.monotonic(), 0.0
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr or ():
                if "step 1/" in line:
                    first = time.monotonic() - began
                if f"step {STEPS}/" in line:
                    process.terminate()
        records = map(json.loads, Path(folder, "run/history.jsonl").read_text().splitlines())
        return first, next(r["metrics"]["images_per_second"] for r in records if not r["member"])


if __name__ == "__main__":
    data, ratios = str(Path(sys.argv[1]).absolute()), []
    for _ in range(int(sys.argv[2]) if len(sys.argv) > 2 else 3):
        (_, one), (first, two) = measure(data, 1), measure(data, 2)
        ratios.append(two / one)
        print(f"one: {one:.0f} images/s, two: {two:.0f} images/s, first step at {first:.0f} s")
    print(
        f"median ratio {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"
    )
