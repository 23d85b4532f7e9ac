"""Load batches while the nets train."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetched(
    load: Callable[[int], T], steps: range, threads: int = 2
) -> Generator[T, None, None]:
    """`load(step)` for each step in order, a few steps ahead. Closing it stops the threads."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="dml-prefetch")
    pending: deque[Future[T]] = deque()
    try:
        for step in steps:
            pending.append(pool.submit(load, step))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
