"""What a run tells its listener. Events are plain data, so they can cross between processes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Metrics = dict[str, float]


@dataclass(frozen=True)
class Started:
    """The cohort is built and restored. `facts` are the entries of the summary known by now."""

    step: int
    steps: int
    steps_per_epoch: int
    names: list[str]
    facts: dict[str, Any]


@dataclass(frozen=True)
class Progress:
    """`step` steps are done. `train` has each member's running loss and accuracy."""

    step: int
    train: dict[str, Metrics]
    images_per_second: float | None


@dataclass(frozen=True)
class Validated:
    step: int
    validation: dict[str, Metrics]


@dataclass(frozen=True)
class Saved:
    """The checkpoint of `step` is complete."""

    step: int


Event = Started | Progress | Validated | Saved
Listener = Callable[[Event], None]
