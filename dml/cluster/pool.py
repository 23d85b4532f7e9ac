"""The `Pool` on Ray, from the user's process. `actors.py` is its other end."""

import contextlib
import logging
import math
import pickle
import time
from collections.abc import Callable, Generator, Iterator, Sequence

import cloudpickle

from dml.cluster.connection import Driver, caller, connected
from dml.cluster.messages import Ended, Pass, Shard, Stop, Workers
from dml.data.batching.pool import Pool, Result
from dml.system import logs

logger = logging.getLogger(__name__)

OBJECT_BYTES = 400 * 2**20  # beyond which a private Ray spills to its folder
SECONDS_BEFORE_COMPLAINT = 90


@contextlib.contextmanager
def pool_of(workers: Workers | None) -> Iterator[Pool | None]:
    """Gives the pool of some workers, or None without any. Ray starts only if it gets work."""
    with contextlib.ExitStack() as stack:
        yield _RayPool(workers, stack) if workers else None


class _RayPool:
    def __init__(self, workers: Workers, stack: contextlib.ExitStack) -> None:
        self._workers, self._stack = workers, stack
        self._driver: Driver | None = None

    def map(
        self, start: Callable[[], Callable[[int], Result]], shards: Sequence[int]
    ) -> Generator[tuple[int, Result], None, None]:
        if not shards:
            return
        if not self._driver:
            logger.log(logs.PROGRESS, f"Starting {self._workers}.")
            self._driver = self._stack.enter_context(connected(self._workers, OBJECT_BYTES))
        driver = self._driver
        driver.send(Pass(cloudpickle.dumps(start), list(shards), caller(self._workers)))
        complain_at = time.monotonic() + SECONDS_BEFORE_COMPLAINT
        try:
            while not isinstance(message := driver.receive(), Ended):
                if isinstance(message, Shard):
                    yield message.number, pickle.loads(message.result)
                    complain_at = math.inf
                elif time.monotonic() > complain_at:
                    logger.info(f"Still waiting for {self._workers}. The cluster may have no room.")
                    complain_at = math.inf
        except GeneratorExit:
            driver.send(Stop())
            while not isinstance(driver.receive(), Ended):
                pass
            raise
