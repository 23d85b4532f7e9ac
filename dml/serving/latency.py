"""The timing of a model on one image."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

WARM_UP_CALLS = 3
MIN_CALLS, MAX_CALLS = 5, 200
TIME_BUDGET = 1  # seconds


class Latency(NamedTuple):
    """The median time of a call, and its 10th and 90th percentile. Summaries have these keys."""

    latency_ms: float
    latency_range_ms: tuple[float, float]


def measure(call: Callable[[], object], calls: int | None = None) -> Latency:
    """Times a function, for a fixed number of `calls` or else for about a second."""
    least, most = (calls, calls) if calls else (MIN_CALLS, MAX_CALLS)
    for _ in range(WARM_UP_CALLS):
        call()
    seconds: list[float] = []
    while len(seconds) < least or (len(seconds) < most and sum(seconds) < TIME_BUDGET):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    low, median, high = (1000 * np.percentile(seconds, (10, 50, 90))).tolist()
    return Latency(median, (low, high))
