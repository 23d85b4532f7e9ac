"""`Pool`: other processes, perhaps on other machines, that share a pass over images."""

from collections.abc import Callable, Generator, Sequence
from typing import Protocol, TypeVar

Result = TypeVar("Result")
MIN_SHARD, MAX_SHARD, MANY_SHARDS = 64, 1024, 2000


class Pool(Protocol):
    """Workers that each have a GPU or some cores. `dml.cluster.pool` has those of Ray."""

    def map(
        self, start: Callable[[], Callable[[int], Result]], shards: Sequence[int]
    ) -> Generator[tuple[int, Result], None, None]:
        """Yields each shard's number with its result, in about their order.

        Close the generator to stop early. An error of a worker is raised here.

        Args:
            start: Is pickled. Each worker calls it once, and gets the function that does a shard.
                A lost worker's shard is done again, so that function must not write anything.
        """


def shard_size(images: int) -> int:
    """Returns the images of a shard. Small ones stop sooner, and large ones cost less to send."""
    return min(max(images // MANY_SHARDS // MIN_SHARD, 1) * MIN_SHARD, MAX_SHARD)
