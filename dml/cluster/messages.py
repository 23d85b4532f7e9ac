"""The messages that pass between the user's process, the Ray driver and the workers."""

import contextlib
import os
import pickle
import sys
from dataclasses import dataclass
from typing import Any

from dml.config import plugins
from dml.nets.hub import files as hub_files
from dml.runs.storage import lease
from dml.runs.summary import Results


@dataclass(frozen=True)
class Workers:
    """The Ray workers that a run asks for. `str()` describes them.

    Attributes:
        count: The number of workers that share each batch.
        gpus: The GPUs of each. None means one, if the cluster has any.
        address: The HOST:PORT of the Ray head to join. None starts a private Ray on this machine.
    """

    count: int
    gpus: int | None
    address: str | None

    @classmethod
    def asked_for(cls, count: int | None, gpus: int | None, address: str | None) -> "Workers":
        """Returns those of the flags. RAY_ADDRESS alone does not move work onto its cluster."""
        address = address or (os.environ.get("RAY_ADDRESS") if count or gpus else None)
        return cls(count or 1, gpus, None if address == "local" else address)

    def __str__(self) -> str:
        workers = "1 Ray worker" if self.count == 1 else f"{self.count} Ray workers"
        place = f"the cluster at {self.address}" if self.address else "this machine"
        gpus = f", with {self.gpus} of its GPUs each" if self.gpus else ""
        return f"{workers} on {place}{gpus}"


@dataclass(frozen=True)
class Join:
    """The first message to the driver: the Ray to use, and the room that a private one needs."""

    workers: Workers
    object_bytes: int


@dataclass(frozen=True)
class Caller:
    """What a worker takes on from the user's process.

    Attributes:
        cwd: The user's current folder, from which their modules are imported.
        functions: The functions that were passed from Python, pickled.
        environment: The variables that each worker sets.
        leases: The S3 leases of the user's process, without which a worker must not write.
        commits: The commit of each model from the hub, whose branch may have moved on since.
    """

    cwd: str
    functions: bytes
    environment: dict[str, str]
    leases: set[lease.Lease]
    commits: dict[str, str]

    def adopt(self) -> None:
        """Takes on all but the functions."""
        os.environ.update(self.environment)
        lease.adopt(self.leases)
        hub_files.commits_to_read.update(self.commits)
        sys.path.append(self.cwd)
        with contextlib.suppress(OSError):  # a job's folder is on the head alone
            os.chdir(self.cwd)

    def adopt_functions(self) -> None:
        """Unpickling them may import Keras, so call this once the devices are set up."""
        plugins.passed_functions.update(pickle.loads(self.functions))


@dataclass(frozen=True)
class Job:
    """A run to train. The driver answers with its events, and then with `Ended`.

    Attributes:
        source: The source of the data, for error messages.
        out: The address of the run folder.
        run_id: The id in its summary, by which a worker knows that it sees the same folder.
        plan: The `Plan`. It stays pickled on the way, since only workers should open its data.
        allow_code: Whether the Python functions that a model names may be run.
    """

    source: str
    out: str
    run_id: str
    plan: bytes
    workers: Workers
    allow_code: bool
    caller: Caller


@dataclass(frozen=True)
class Pass:
    """The arguments of `Pool.map`. The driver answers with each `Shard`, and then with `Ended`."""

    start: bytes
    shards: list[int]
    caller: Caller


@dataclass(frozen=True)
class Shard:
    """The number of a finished shard, and its pickled result."""

    number: int
    result: bytes


@dataclass(frozen=True)
class Stop:
    """Asks the driver to end its present `Job` or `Pass` early."""


@dataclass(frozen=True)
class LogMessage:
    """A message that the driver or the chief worker logged, for the user's process to log again."""

    level: int
    text: str


@dataclass(frozen=True)
class Connected:
    """The driver has joined or started its Ray."""


@dataclass(frozen=True)
class Ended:
    """The last message of a job or a pass. A job with no results and no error was stopped."""

    results: Results | None = None
    error: Exception | None = None


class EventQueue:
    """A Ray actor that holds the workers' messages, and tells the workers when to stop.

    Ray Train's own reports would do, but each is a slow barrier for all workers.
    """

    def __init__(self) -> None:
        self._messages: list[Any] = []
        self._should_stop = False
        self._attempts = 0

    def begin_attempt(self) -> int:
        """Returns how often the workers have been started, this time included."""
        self._attempts += 1
        return self._attempts

    def post(self, message: Any) -> bool:
        """Adds a worker's message, and returns whether the user has asked to stop."""
        self._messages.append(message)
        return self._should_stop

    def collect(self, should_stop: bool) -> list[Any]:
        """Removes and returns all messages, and notes whether the user has asked to stop."""
        self._should_stop = should_stop
        messages, self._messages = self._messages, []
        return messages
