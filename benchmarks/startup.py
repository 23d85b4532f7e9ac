"""Measures the time and memory from a folder of JPEG files to the first batch, by file count.

Usage: python benchmarks/startup.py [COUNT ...]      (Linux; default: 20000 200000)

Each start is a new process: first with an empty cache, then with the scan remembered. The files
are 32x32 and hard links to one per class, so this measures the data layer and not the disk.
It then times 20 batches from step 1 and 20 from step 10,000,000, as a resumed run asks for them.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from dml import config
from dml.data import Batches, prepare

CLASSES = 100


def write_images(root: Path, count: int) -> None:
    """Writes about `count` image files, in a folder for each class."""
    random = np.random.default_rng(0)
    for label in range(CLASSES):
        (folder := root / f"class{label}").mkdir(parents=True)
        Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).save(folder / "0.jpg")
        for number in range(1, count // CLASSES):
            (folder / f"{number}.jpg").hardlink_to(folder / "0.jpg")


def batch_milliseconds(batches: Batches, first: int, count: int = 20) -> float:
    """Returns the mean CPU time of `count` batches, from step `first` on."""
    cpu = time.process_time()
    for step in range(first, first + count):
        batches.at(step)
    return (time.process_time() - cpu) * 1000 / count


def measure_start(source: str) -> None:
    """Prints what it costs this process to prepare `source` and to read batches from it."""
    wall, cpu = time.monotonic(), time.process_time()
    batches = Batches(prepare(config.Data(source=source), 0, False), 64, 0)
    batches.at(0)
    wall, cpu = time.monotonic() - wall, time.process_time() - cpu
    early, late = (batch_milliseconds(batches, step) for step in (1, 10_000_000))
    # Not getrusage, whose peak is inherited from the parent process.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    print(f"{wall:6.1f} s wall, {cpu:6.1f} s CPU, {peak:4.0f} MB peak; ", end="")
    print(f"CPU per batch: {early:.1f} ms early, {late:.1f} ms late")


def compare(counts: list[int]) -> None:
    """Measures a first and a later start for each number of files, each in a new process."""
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            write_images(Path(folder, "images"), count)
            for kind in ("first", "later"):
                print(f"{count:9,} files, {kind} start: ", end="", flush=True)
                command = [sys.executable, __file__, "--start", f"{folder}/images"]
                subprocess.run(command, env=os.environ | {"DML_CACHE": folder}, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--start"]:
        measure_start(sys.argv[2])
    else:
        compare([int(count) for count in sys.argv[1:]] or [20_000, 200_000])
