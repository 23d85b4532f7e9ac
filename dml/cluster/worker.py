"""What each Ray Train worker runs: the same loop as a lone process."""

import logging
import os
import pickle
import re
import socket
import sys
import traceback
from collections.abc import Callable
from typing import Any

import ray
import ray.train

from dml import logs
from dml.backend import tf
from dml.cluster.messages import Ended, Job, LogMessage
from dml.config import plugins
from dml.errors import InputError, TrainingError
from dml.plan import Plan
from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from dml.training import devices
from dml.training.towers import Towers
from dml.training.trainer import Trainer

# How TensorFlow reports that another worker is gone. Only then is a restart of any use.
_LOST_PEER = r"(Unavailable|Aborted|Cancelled|DeadlineExceeded|Internal|Unknown|FailedPrec.*)Error"


class _Relay(logging.Handler):
    """Posts the chief's messages towards the user's process."""

    def __init__(self, post: Callable[[object], None]) -> None:
        super().__init__()
        self._post = post

    def emit(self, record: logging.LogRecord) -> None:
        self._post(LogMessage(record.levelno, record.getMessage()))


def work(given: dict[str, Any]) -> None:
    job: Job = ray.get(given["job"])
    event_queue, context, stop = given["event_queue"], ray.train.get_context(), False
    is_chief = context.get_world_rank() == 0

    def post(message: object) -> None:
        nonlocal stop
        stop = ray.get(event_queue.post.remote(message))

    if is_chief and ray.get(event_queue.begin.remote()) > 1:
        text = "A worker was lost, so all of them restart from the last checkpoint."
        post(LogMessage(logging.INFO, text))
    os.environ.update(job.environment)
    sys.path.append(job.cwd)
    try:
        run, plan = _open(job)
        threads = min(devices.cores(), _cpus_of_this_node()) // context.get_local_world_size()
        devices.set_up(max(threads, 1), given["gpus"])
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        plugins.given.update(pickle.loads(job.functions))  # may import Keras, so not earlier
        towers = Towers(strategy, context.get_world_rank(), job.workers)
        with logs.handled_by(_Relay(post) if is_chief else logging.NullHandler()):
            results = Trainer(plan, run, towers, post, job.allow_code).fit(lambda: stop)
        if is_chief:
            post(Ended(results))
    except (InputError, TrainingError) as error:
        post(Ended(error=error))
    except Exception as error:
        if re.fullmatch(_LOST_PEER, type(error).__name__):
            raise
        post(Ended(error=TrainingError(f"A worker failed.\n{traceback.format_exc()}")))


def _open(job: Job) -> tuple[RunFolder, Plan]:
    def unseen(what: str, error: Exception) -> InputError:
        return InputError(
            f"The worker on {socket.gethostname()} cannot see {what}. Put it on storage that "
            f"every node has at the same path. ({error})"
        )

    try:
        run = RunFolder(storage_path(job.out))
        if run.summary().id != job.run_id:
            raise InputError("Another run is there.")
    except (InputError, OSError) as error:
        raise unseen(f"the run folder {job.out}", error) from error
    try:
        plan = pickle.loads(job.plan)
        plan.dataset.probe()
    except (InputError, OSError) as error:
        raise unseen(f"the data {job.source}", error) from error
    return run, plan


def _cpus_of_this_node() -> int:
    here = ray.get_runtime_context().get_node_id()
    return int(next(node["Resources"]["CPU"] for node in ray.nodes() if node["NodeID"] == here))
