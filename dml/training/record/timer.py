"""Measures how fast a run goes, and from that how long it will take."""

from collections.abc import Mapping

from dml.plan import Plan
from dml.plan.time_budget import FORWARD_SHARE

WARM_UP_STEPS = 3  # left out of the speed, as they trace the graph and fill caches
MIN_STEPS_FOR_FORECAST = 3


class RunTimer:
    """The times of a run's steps, and of the validation and saving between them.

    Attributes:
        plan: The run's, whose schedule may be revised.
        totals: The timed `steps`, their `seconds` and how long they `waited` for input, over
            the whole run. Checkpoints keep them. A step in parts also has `seconds/PART`.
    """

    def __init__(self, plan: Plan, totals: dict[str, float] | None, done: int = 0) -> None:
        self.totals = totals or {"steps": 0, "seconds": 0.0}
        self.plan = plan
        self._warm_up_left = min(WARM_UP_STEPS, max(plan.schedule.steps - done - 1, 0))
        self._steps, self._seconds = 0, 0.0  # in this process, which may be on another machine
        self._validations = 0
        self._validation_seconds: float | None = None
        self._save_seconds = 0.0

    def add_step(
        self, seconds: float, waited: float = 0, parts: Mapping[str, float] | None = None
    ) -> None:
        """Counts a step's time, its wait for input and its parts. The first steps are left out."""
        if self._warm_up_left:
            self._warm_up_left -= 1
            return
        self._steps += 1
        self._seconds += seconds
        self.totals["steps"] += 1
        self.totals["seconds"] += seconds
        self.totals["waited"] = self.totals.get("waited", 0.0) + waited
        for part, part_seconds in (parts or {}).items():
            key = f"seconds/{part}"
            self.totals[key] = self.totals.get(key, 0.0) + part_seconds

    def part_step_seconds(self) -> dict[str, float]:
        """Returns the mean time of each part of a step, by its name."""
        return {
            key.removeprefix("seconds/"): seconds / self.totals["steps"]
            for key, seconds in self.totals.items()
            if key.startswith("seconds/")
        }

    def add_exchange(self, seconds: float) -> None:
        """Counts the time in which the peers' stored answers were computed."""
        self.totals["exchange"] = self.totals.get("exchange", 0.0) + seconds

    def add_validation(self, seconds: float) -> None:
        self._validations += 1
        if self._validations > 1:  # the first one traces its graph and decodes its images
            self._validation_seconds = seconds

    def add_save(self, seconds: float) -> None:
        self._save_seconds = seconds

    def images_per_second(self) -> float | None:
        images = self.totals["steps"] * self.plan.images_in_a_batch
        return images / self.totals["seconds"] if images else None

    def input_wait(self) -> float | None:
        """Returns the share of the steps' time in which they waited for their batch."""
        seconds = self.totals["seconds"]
        return self.totals.get("waited", 0.0) / seconds if seconds else None

    def seconds_left(self, done: int) -> float | None:
        """Returns the expected time from step `done` to the end, once enough steps are timed."""
        if self._steps < MIN_STEPS_FOR_FORECAST:
            return None
        plan, schedule = self.plan, self.plan.schedule
        step_seconds = self._seconds / self._steps
        validation_seconds = self._validation_seconds or (
            FORWARD_SHARE * step_seconds * len(plan.dataset.validation or ()) / plan.batch_size
        )
        per_step = step_seconds + self._save_seconds / schedule.checkpoint_every
        validating = validation_seconds * schedule.validations_after(done)
        return per_step * (schedule.steps - done) + validating
