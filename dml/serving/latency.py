"""How long a model takes for one image."""

import statistics
import time
from collections.abc import Callable

WARM_UP_CALLS = 3
MAX_CALLS = 200
SECONDS = 1


def median_ms(call: Callable[[], object]) -> float:
    for _ in range(WARM_UP_CALLS):
        call()
    times: list[float] = []
    while len(times) < 5 or (len(times) < MAX_CALLS and sum(times) < SECONDS):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)
