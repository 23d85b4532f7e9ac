"""Measures `dml predict --workers`: two one-core workers against one, and the driver's memory.

    python benchmarks/bulk.py speed MODEL PHOTOS COUNT
    python benchmarks/bulk.py memory MODEL PHOTOS COUNT...

PHOTOS is a folder of JPEG files, which are linked to as often as COUNT needs. This needs Linux and
an otherwise idle machine.
"""

import itertools
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil


def predict(model: str, photos: Path, count: int, workers: int) -> dict[str, float]:
    """Returns the whole time, the speed from the first shard on, and two peaks of memory."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:workers]))
    peaks, progress = {"command, MB": 0.0, "driver, MB": 0.0}, []
    with tempfile.TemporaryDirectory() as folder:
        for index, photo in zip(range(count), itertools.cycle(photos.rglob("*.jpg"))):
            Path(folder, f"{index}.jpg").symlink_to(photo.absolute())
        command = ["taskset", "-c", cores, sys.executable, "-m", "dml", "predict", model, folder]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        began = time.monotonic()
        with psutil.Popen([*command, "--csv", f"--workers={workers}"], **pipes) as process:
            threading.Thread(target=watch, args=(process, peaks), daemon=True).start()
            for line in process.stderr:
                if done := re.match(r"Running .*: ([\d,]+) of", line):
                    progress.append((time.monotonic(), int(done[1].replace(",", ""))))
        if process.returncode:
            sys.exit(f"dml predict failed: {line}")
        seconds = time.monotonic() - began
    (first_time, first), (last_time, last) = progress[0], progress[-1]
    return {"seconds": seconds, "images/s": (last - first) / (last_time - first_time)} | peaks


def watch(command: psutil.Process, peaks: dict[str, float]) -> None:
    """Keeps the peaks of the command and of its child, which is Ray's driver."""
    with suppress(psutil.Error):
        while True:
            children = [c for c in command.children() if "dml.cluster" in " ".join(c.cmdline())]
            for name, process in zip(peaks, [command, *children], strict=False):
                peaks[name] = max(peaks[name], process.memory_info().rss / 1e6)
            time.sleep(0.5)


if __name__ == "__main__":
    kind, model, photos, *counts = sys.argv[1:]
    for count, workers in itertools.product(counts, (1, 2) if kind == "speed" else (2,)):
        figures = predict(model, Path(photos), int(count), workers)
        print(f"{count} images, {workers} workers:", {k: round(v, 1) for k, v in figures.items()})
