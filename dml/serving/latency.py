"""The timing of a model on one image."""

import statistics
import time
from collections.abc import Callable

WARM_UP_CALLS = 3
MIN_CALLS, MAX_CALLS = 5, 200
TIME_BUDGET = 1  # seconds


def median_ms(call: Callable[[], object]) -> float:
    """Returns the median time of a call in milliseconds, from about a second of calls."""
    for _ in range(WARM_UP_CALLS):
        call()
    seconds: list[float] = []
    while len(seconds) < MIN_CALLS or (len(seconds) < MAX_CALLS and sum(seconds) < TIME_BUDGET):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)
