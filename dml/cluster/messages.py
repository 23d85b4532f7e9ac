"""The messages that pass between the user's process, the Ray driver and the workers."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from dml.runs.summary import Results


@dataclass(frozen=True)
class Job:
    """The first message, from the user's process: what to train, and where.

    Attributes:
        source: The source of the data, for error messages.
        out: The address of the run folder.
        run_id: The id in its summary, by which a worker knows that it sees the same folder.
        cwd: The user's current folder, from which their modules are imported.
        plan: The `Plan`. It stays pickled on the way, since only workers should open its data.
        functions: The functions that were passed from Python, pickled likewise.
        address: The Ray head to join. None starts a private Ray.
        workers: The number of workers.
        gpus_per_worker: None means one, if the cluster has any.
        allow_code: Whether the Python functions that a model names may be run.
        environment: The variables that each worker sets.
        leases: The S3 leases of the user's process, without which a worker must not write.
    """

    source: str
    out: str
    run_id: str
    cwd: str
    plan: bytes
    functions: bytes
    address: str | None
    workers: int
    gpus_per_worker: int | None
    allow_code: bool
    environment: dict[str, str]
    leases: Collection[Any] = ()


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
    """The last message. With neither results nor an error, the run saved and stopped."""

    results: Results | None = None
    error: Exception | None = None
