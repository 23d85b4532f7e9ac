"""The user's end of the channel to the Ray driver, a process that this module starts."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import cloudpickle

from dml.cluster import guard
from dml.cluster.messages import Caller, Connected, Ended, Join, LogMessage, Workers
from dml.config import plugins
from dml.errors import InputError, TrainingError
from dml.nets.hub import files as hub_files
from dml.runs.storage import lease
from dml.system.paths import plain_temporary_root
from dml.system.scratch import scratch_folder

logger = logging.getLogger(__name__)

SECONDS_TO_JOIN = 40
SECONDS_TO_LEAVE = 30
SECONDS_BETWEEN_POLLS = 0.2
# The environment variables that start like this reach the workers.
PASSED_ON = ("TF_", "NCCL_", "DML_CACHE_LIMIT", "AWS_MAX_ATTEMPTS", "AWS_RETRY_MODE")
# Ray's sockets lie 78 characters below the temporary folder, and their paths may have 107.
MAX_TEMPORARY_LENGTH = 27


class Driver:
    """A driver that has joined or started its Ray."""

    def __init__(self, channel: Connection, log_file: Path) -> None:
        self._channel, self._log_file = channel, log_file

    def send(self, message: object) -> None:
        with self._explaining_its_end():
            self._channel.send(message)

    def receive(self) -> object:
        """Returns the next message, or None after a short wait. It relays logs and errors."""
        with self._explaining_its_end():
            message = self._channel.recv() if self._channel.poll(SECONDS_BETWEEN_POLLS) else None
        match message:
            case Ended(error=Exception() as error):
                raise error
            case LogMessage(level, text):
                logger.log(level, text)
                return None
        return message

    @contextlib.contextmanager
    def _explaining_its_end(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            last_lines = " ".join(self._log_file.read_text(errors="replace").splitlines()[-3:])
            raise TrainingError(f"Ray ended without a result. {last_lines}") from None


def caller(workers: Workers) -> Caller:
    """Returns what a worker must take on from this process."""
    environment = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
    if not workers.address:  # a private Ray has a home folder of its own, but needs the user's
        environment["HOME"] = str(Path.home())
    functions = cloudpickle.dumps(plugins.passed_functions)
    return Caller(str(Path.cwd()), functions, environment, lease.held, hub_files.commits_read)


@contextlib.contextmanager
def connected(workers: Workers, object_bytes: int) -> Iterator[Driver]:
    """Starts the driver, and waits until it has its Ray.

    The driver ends when its channel closes, which happens however this process ends. It then
    removes its scratch folder.

    Args:
        object_bytes: The room that a private Ray needs for what the workers are sent.
    """
    with scratch_folder(plain_temporary_root(MAX_TEMPORARY_LENGTH)) as folder:
        environment = guard.NO_CALLS_HOME if workers.address else guard.private_environment(folder)
        channel, its_end = Pipe()
        with its_end, (folder / "driver.log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dml.cluster.driver", str(its_end.fileno()), folder],
                env=os.environ | environment,
                pass_fds=[its_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # out of reach of Ctrl-C, so that the workers can save
            )
        try:
            with channel:
                driver = Driver(channel, folder / "driver.log")
                _join(driver, Join(workers, object_bytes))
                yield driver
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_TO_LEAVE)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _join(driver: Driver, join: Join) -> None:
    deadline, address = time.monotonic() + SECONDS_TO_JOIN, join.workers.address
    driver.send(join)
    while not isinstance(driver.receive(), Connected):
        if address and time.monotonic() > deadline:
            raise InputError(
                f"Ray at {address} did not let this machine join. Run this on a node of the "
                "cluster, or use dml submit."
            )
