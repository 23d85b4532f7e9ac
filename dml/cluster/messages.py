"""What passes between the user's process, the Ray driver and the workers."""

from dataclasses import dataclass

from dml.runs.summary import Results


@dataclass(frozen=True)
class Job:
    source: str  # of the data, for messages
    out: str
    run_id: str
    cwd: str
    plan: bytes  # pickled, since only workers should open its data
    functions: bytes  # likewise: those that were handed over from Python
    address: str | None  # None starts a private Ray
    workers: int
    gpus_per_worker: int | None  # None is one if the cluster has any
    allow_code: bool
    environment: dict[str, str]  # for the workers


@dataclass(frozen=True)
class LogMessage:
    """A message that the driver or the chief worker logged, for the user's process to log again."""

    level: int
    text: str


@dataclass(frozen=True)
class Connected:
    pass


@dataclass(frozen=True)
class Ended:
    """The last message. With neither results nor an error, the run saved and stopped."""

    results: Results | None = None
    error: Exception | None = None
