"""The Ray driver: a process that joins or starts a Ray, gives it work, and passes results on.

`connection.connected` starts it with two arguments: the file descriptor of a channel to the user's
process, and a scratch folder. The channel brings a `Join`, and then each `Job` or `Pass` in turn.
"""

import logging
import os
import queue
import shutil
import signal
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray

from dml.cluster import capacity, guard
from dml.cluster.messages import (
    Connected,
    Ended,
    EventQueue,
    Job,
    Join,
    LogMessage,
    Pass,
    Stop,
    Workers,
)
from dml.errors import InputError, TrainingError, cause_text
from dml.system.hardware import cores

MAX_RESTARTS = 5
SECONDS_BETWEEN_POLLS = 0.2
SECONDS_BEFORE_COMPLAINT = 30


def _join(join: Join, folder: Path) -> None:
    """Joins the cluster, or else starts a private Ray with its files in `folder`."""
    if address := join.workers.address:
        try:
            ray.init(address, log_to_driver=False)
        except Exception as error:
            failure = InputError(f"Cannot join Ray at {address}: {cause_text(error)}.")
            raise guard.refused_token(error, address) or failure from error
        return
    ray.init(
        "local",
        num_cpus=max(join.workers.count, cores()),
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=(100 << 20) + join.object_bytes,
        _temp_dir=str(folder),
    )


def _train(job: Job, folder: Path, channel: Connection, stop: threading.Event) -> Ended:
    """Runs the workers, and sends their messages down `channel` until one of them is the last."""
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    from dml.cluster.rendezvous import Rendezvous

    workers = job.workers.count
    gpus = capacity.check(workers, job.workers.gpus, *capacity.node_groups())
    resources = {"CPU": 1}  # GPU workers reserve no CPU unasked
    if gpus:
        resources["GPU"] = gpus
    this_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    event_queue: Any = ray.remote(num_cpus=0, label_selector=this_node)(EventQueue).remote()
    shared_job = ray.put(job)  # it may be large

    def work() -> None:
        from dml.cluster import worker  # only the workers need all that this imports

        worker.work(ray.get(shared_job), event_queue, gpus)

    trainer = DataParallelTrainer(
        work,
        backend_config=Rendezvous(),
        scaling_config=ScalingConfig(
            num_workers=workers, use_gpu=gpus > 0, resources_per_worker=resources
        ),
        # The run folder has the checkpoints, so Ray's own storage stays empty and is never reused.
        run_config=RunConfig(
            name=f"dml-{uuid.uuid4().hex}",
            storage_path=str(folder),
            failure_config=FailureConfig(max_failures=MAX_RESTARTS),
        ),
    )
    fitting = ThreadPoolExecutor(1).submit(trainer.fit)
    silent_since: float | None = time.monotonic()  # None once the user has been told why
    while True:
        has_ended = fitting.done()  # asked first, so that no last message is missed
        for message in ray.get(event_queue.collect.remote(stop.is_set())):
            if isinstance(message, Ended):
                return message
            channel.send(message)
            silent_since = time.monotonic()
        if has_ended:
            cause = str(fitting.exception()).strip()
            raise TrainingError(
                f"The workers were restarted {MAX_RESTARTS} times in vain.\n{cause}"
            )
        is_overdue = silent_since and time.monotonic() - silent_since > SECONDS_BEFORE_COMPLAINT
        if is_overdue and capacity.is_waiting_for_room():
            text = f"Waiting for the cluster to have room for {workers} × {resources}."
            channel.send(LogMessage(logging.INFO, text))
            silent_since = None
        time.sleep(SECONDS_BETWEEN_POLLS)


def _map(work: Pass, workers: Workers, channel: Connection, stop: threading.Event) -> Ended:
    from dml.cluster.actors import shards_of

    with closing(shards_of(work, workers)) as shards:
        for shard in shards:
            channel.send(shard)
            if stop.is_set():
                break
    return Ended()


def _main(channel: Connection, folder: Path) -> None:
    """Does the work that arrives on `channel`, and answers each with `Ended` whatever happens."""
    join: Join = channel.recv()
    waiting: queue.Queue[tuple[Job | Pass, threading.Event]] = queue.Queue()

    def listen() -> None:
        stop = threading.Event()
        try:
            while True:
                if isinstance(message := channel.recv(), Stop):
                    stop.set()
                else:
                    waiting.put((message, stop := threading.Event()))
        except (EOFError, OSError):  # the user's process is done, or is gone
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    threading.Thread(target=listen, daemon=True).start()
    try:
        _join(join, folder)
        channel.send(Connected())
        while True:
            work, stop = waiting.get()
            if isinstance(work, Job):
                channel.send(_train(work, folder, channel, stop))
            else:
                channel.send(_map(work, join.workers, channel, stop))
    except (InputError, TrainingError) as error:
        failure = error
    except Exception as error:
        failure = TrainingError(f"Ray failed: {type(error).__name__}: {cause_text(error)}.")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel.send(Ended(error=failure))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        _main(Connection(int(sys.argv[1])), Path(sys.argv[2]))
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        ray.shutdown()
        shutil.rmtree(sys.argv[2], ignore_errors=True)
        os.killpg(0, signal.SIGKILL)  # ourselves, and whatever a half-started Ray left
