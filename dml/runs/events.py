"""What a trainer tells its listener. Events are plain data, so they can cross between processes."""

from collections.abc import Callable
from dataclasses import dataclass

from dml.runs.headline import ACCURACY
from dml.runs.summary import Metrics, PeerSummary, TeacherSummary


@dataclass(frozen=True)
class Started:
    """The cohort is built and restored, and is about to take the step after `step`.

    `is_cohort` is false for a same-time twin, which trains after the cohort. `devices` names those
    of the first worker. `metric` is the task's validation metric that chooses. `every` has
    each peer's share of the batches, as in a recipe.
    """

    step: int
    steps: int
    steps_per_epoch: int
    validate_every: int
    checkpoint_every: int
    micro_batches: int
    names: list[str]
    peers: list[PeerSummary]
    teachers: list[TeacherSummary]
    devices: str = ""
    is_cohort: bool = True
    task: str = "classify"
    metric: str = ACCURACY
    every: tuple[int, ...] = ()


@dataclass(frozen=True)
class Progress:
    """`step` steps are done.

    Attributes:
        train: Each member's running losses and accuracy.
        images_per_second: The speed of the steps, once a few have been timed.
        seconds_left: The expected time to the end of the run, from then on too.
    """

    step: int
    train: dict[str, Metrics]
    images_per_second: float | None
    seconds_left: float | None


@dataclass(frozen=True)
class Rescheduled:
    """The run will end after `steps` steps in all, to keep to its time."""

    steps: int


@dataclass(frozen=True)
class Validated:
    """Each member has been measured on the validation images, if any, after `step` steps."""

    step: int
    validation: dict[str, Metrics]


@dataclass(frozen=True)
class Saved:
    """The checkpoint of `step` is complete."""

    step: int


Event = Started | Progress | Rescheduled | Validated | Saved
Listener = Callable[[Event], None]
