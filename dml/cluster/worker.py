"""A Ray Train worker, which runs the same `Trainer` as a lone process does."""

import ipaddress
import logging
import os
import pickle
import re
import socket
import traceback
from collections.abc import Callable
from typing import Any

import ray
import ray.train

from dml.cluster import capacity, loopback
from dml.cluster.messages import Ended, Job, LogMessage
from dml.errors import InputError, TrainingError
from dml.plan import Plan
from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from dml.system import logs, process
from dml.system.backend import tf
from dml.system.hardware import cores
from dml.training import devices, same_time
from dml.training.devices.towers import Towers

logger = logging.getLogger(__name__)

# How TensorFlow reports that another worker is gone. Only then is a restart of any use.
_LOST_WORKER = (
    r"(Unavailable|Aborted|Cancelled|DeadlineExceeded|Internal|Unknown|FailedPrec.*)Error"
)
# CUDA's libraries and compilers fail with the same types, and would fail again after a restart.
_OWN_GPU_FAULT = re.compile(
    r"cudnn|cublas|ptxas|libdevice|CUDA_ERROR|\b(DNN|BLAS)\b|convolution algorithm|JIT compilation",
    re.IGNORECASE,
)
_OPEN_PORTS = (
    "with this build of TensorFlow, each worker listens on every interface, and runs ops for "
    "whoever connects. Use a firewall, or leave out --workers."
)


class LogRelay(logging.Handler):
    """Posts the chief worker's log messages towards the user's process.

    The counts of `logs.count_progress` are left out. They are many, and each post waits for Ray.
    """

    def __init__(self, post: Callable[[object], None]) -> None:
        super().__init__()
        self._post = post

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "done"):
            self._post(LogMessage(record.levelno, record.getMessage()))


def work(job: Job, event_queue: Any, gpus: int) -> None:
    """Trains this worker's share of every batch, and posts events and the outcome to the driver.

    It raises only when another worker was lost, which makes Ray Train restart all of them.

    Args:
        event_queue: The handle of the `EventQueue` actor.
        gpus: The number of GPUs that each worker has.
    """
    process.speed_up()
    context = ray.train.get_context()
    should_stop = False
    is_chief = context.get_world_rank() == 0

    def post(message: object) -> None:
        nonlocal should_stop
        should_stop = ray.get(event_queue.post.remote(message))

    if is_chief and ray.get(event_queue.begin_attempt.remote()) > 1:
        text = "A worker was lost, so all of them restart from the last checkpoint."
        post(LogMessage(logging.INFO, text))
    job.caller.adopt()
    try:
        run, plan = _open(job)
        threads = min(cores(), capacity.cpus_of_this_node()) // context.get_local_world_size()
        devices.set_up(max(threads, 1), gpus, plan.recipe.deterministic)
        if ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:  # one machine
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
            if not loopback.confine_tensorflow() and is_chief:
                post(LogMessage(logging.WARNING, _OPEN_PORTS))
        strategy = tf.distribute.MultiWorkerMirroredStrategy(
            communication_options=communication(gpus)
        )
        job.caller.adopt_functions()
        towers = Towers(
            strategy, context.get_world_rank(), job.workers.count, context.get_local_world_size()
        )
        with logs.handled_by(LogRelay(post) if is_chief else logging.NullHandler()):
            logger.info(f"The first worker computes on {towers.describe()}.")
            results = same_time.fit(plan, run, towers, post, job.allow_code, lambda: should_stop)
        if is_chief:
            post(Ended(results))
    except (InputError, TrainingError) as error:
        post(Ended(error=error))
    except Exception as error:
        if is_lost_worker(error):
            raise
        post(Ended(error=TrainingError(f"A worker failed.\n{traceback.format_exc()}")))


def communication(gpus: int) -> Any:
    """Asks for NCCL between GPUs. TensorFlow's own choice is a ring through the hosts' memory."""
    kinds = tf.distribute.experimental.CommunicationImplementation
    return tf.distribute.experimental.CommunicationOptions(
        implementation=kinds.NCCL if gpus else kinds.AUTO
    )


def is_lost_worker(error: Exception) -> bool:
    """Returns whether an error says that another worker is gone, and not that this one broke."""
    has_the_type = re.fullmatch(_LOST_WORKER, type(error).__name__)
    # TensorFlow's message quotes the Python stack of the op, whose paths may have any word.
    message = re.sub(r'File ".*', "", str(error))
    return bool(has_the_type) and not _OWN_GPU_FAULT.search(message)


def _open(job: Job) -> tuple[RunFolder, Plan]:
    """Returns the run folder and the plan, after checking that this node can see their files."""

    def not_visible(what: str, error: Exception) -> InputError:
        return InputError(
            f"The worker on {socket.gethostname()} cannot see {what}. Put it on storage that "
            f"every node has at the same path. ({error})"
        )

    try:
        run = RunFolder(storage_path(job.out))
        if run.summary().id != job.run_id:
            raise InputError("Another run is there.")
    except (InputError, OSError) as error:
        raise not_visible(f"the run folder {job.out}", error) from error
    try:
        plan = pickle.loads(job.plan)
        plan.dataset.probe()
    except (InputError, OSError) as error:
        raise not_visible(f"the data {job.source}", error) from error
    return run, plan
