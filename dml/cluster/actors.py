"""Runs a `Pass` through Ray Data, on a pool of actors that has one for each GPU."""

import logging
import math
import os
import pickle
import socket
import traceback
from collections.abc import Callable, Generator
from typing import Any

import pyarrow
import ray

from dml.cluster import capacity
from dml.cluster.messages import Pass, Shard, Workers
from dml.errors import InputError, TrainingError
from dml.system import gpus, hardware, logs, process

MAX_RESTARTS = 5  # of each actor, so that an image which crashes a decoder ends the pass


def shards_of(work: Pass, workers: Workers) -> Generator[Shard, None, None]:
    """Yields the results as they come, in the driver. Ray keeps only a few of them waiting."""
    each = capacity.check(workers.count, workers.gpus, *capacity.node_groups())
    actors = min(workers.count * (each or 1), len(work.shards))
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    numbers = [{"number": number} for number in work.shards]
    results = ray.data.from_items(numbers, override_num_blocks=len(numbers)).map_batches(
        Actor,
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=2),
        fn_constructor_args=([ray.put(work)], actors, bool(each)),
        num_cpus=1 / (each or 1),
        num_gpus=min(each, 1),
        max_restarts=MAX_RESTARTS,
        max_task_retries=MAX_RESTARTS,
    )
    for table in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in table.to_pylist():
            if row["failed"]:
                raise pickle.loads(row["result"])
            yield Shard(row["number"], row["result"])


class Actor:
    """Opens the model at its first shard. An error comes back as a result, and is not retried.

    Args:
        shared: A list of the one reference to the `Pass`, which Ray would otherwise copy.
        actors: The size of the pool.
    """

    def __init__(self, shared: list[Any], actors: int, has_gpu: bool) -> None:
        self._work: Pass = ray.get(shared[0])
        self._actors, self._has_gpu = actors, has_gpu
        self._do: Callable[[int], object] | None = None

    def __call__(self, table: Any) -> Any:
        return pyarrow.Table.from_pylist(list(map(self._row, table["number"].to_pylist())))

    def _row(self, number: int) -> dict[str, object]:
        failure: Exception
        try:
            with logs.handled_by(logging.NullHandler()):
                self._do = self._do or self._start()
                result = pickle.dumps(self._do(number))
            return {"number": number, "result": result, "failed": False}
        except InputError as error:
            failure = InputError(f"The worker on {socket.gethostname()} says: {error}")
        except (TrainingError, OSError) as error:
            failure = TrainingError(
                f"The worker on {socket.gethostname()} says: {error} Every node must see the "
                "images and the model at the same paths."
            )
        except Exception:
            failure = TrainingError(f"A worker failed.\n{traceback.format_exc()}")
        return {"number": number, "result": pickle.dumps(failure), "failed": True}

    def _start(self) -> Callable[[int], object]:
        process.speed_up()
        self._work.caller.adopt()
        own = capacity.cpus_of_this_node()
        neighbours = math.ceil(self._actors * own / ray.cluster_resources()["CPU"])
        cores = str(max(min(hardware.cores(), own) // neighbours, 1))
        os.environ[hardware.CORES_VARIABLE] = os.environ["TF_NUM_INTRAOP_THREADS"] = cores
        if self._has_gpu:
            gpus.require(1)
        self._work.caller.adopt_functions()
        return pickle.loads(self._work.start)()
