"""Gives the speed benchmark's contenders their batch, and times them when it is their turn."""

import sys
import time
from collections.abc import Callable

import numpy as np

BATCH, CLASSES, SECONDS = 64, 10, 3


def batch() -> tuple[np.ndarray, np.ndarray]:
    """Returns the first training images, uint8 [64, 32, 32, 3], and their labels, int64 [64]."""
    data = np.load(sys.argv[1])
    return data["x_train"][:BATCH], data["y_train"][:BATCH].ravel().astype(np.int64)


def nets() -> list[str]:
    return sys.argv[2].split(",")


def serve(*steps: Callable[[], object]) -> None:
    """Prints, for each line on stdin, the images a second of the fastest of `steps`.

    A step gives every peer one update.
    """
    for step in steps:
        step()
    print("ready", flush=True)
    for _ in sys.stdin:
        print(max(map(_speed, steps)), flush=True)


def _speed(step: Callable[[], object]) -> float:
    step()  # the first after a wait is slow
    began, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < SECONDS:
        step()
        count += 1
    return count * BATCH / elapsed
