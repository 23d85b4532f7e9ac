"""Revises a run's number of steps as it goes, so that it ends on time whatever its speed does."""

import time
from dataclasses import replace

import numpy as np

from dml.plan import Plan, StepSchedule
from dml.plan.time_budget import Timings, seconds_after_steps
from dml.system import clock
from dml.training.devices.towers import Towers
from dml.training.step.train_step import Reports

SECONDS_BETWEEN_CHECKS = 2
RECENT_CHECKS = 3  # whose speed is expected to last
MIN_CHANGE = 0.02  # of the steps that are left
MIN_EXTENSION = 0.5  # of the steps of a run that has reached its end

# A loss is flat once a quarter of the run has brought it down by under 1%.
FLAT_SHARE, FLAT_RATIO = 0.25, 0.99
ANNEALING_SHARE = 0.2  # of the steps so far, in which the learning rate then falls to zero


class Pacer:
    """Watches the clock and the training loss of a run that has a `Pace`.

    A new length moves the learning rate to where it is in a run of that length. All workers must
    call `revised` after every step.

    Args:
        timings: Those of the trial steps, which are the same on every worker.
    """

    def __init__(self, plan: Plan, timings: Timings, towers: Towers) -> None:
        self._plan, self._timings, self._towers = plan, timings, towers
        self._every = max(round(SECONDS_BETWEEN_CHECKS / timings.step), 1)
        self._checks: list[tuple[int, float]] = []  # a step, and when it ended
        self._losses: list[float] = []
        self._last_step: float = np.inf

    def revised(self, schedule: StepSchedule, done: int, reports: list[Reports]) -> int | None:
        """Returns another number of steps if one is needed, given the reports that are new."""
        self._losses += [sum(r.values["task_loss"] for r in step.values()) for step in reports]
        is_last = done >= schedule.steps
        if done % self._every and not is_last and self._checks:
            return None
        self._checks = [*self._checks[-RECENT_CHECKS:], (done, time.perf_counter())]
        if len(self._checks) < 2:
            return None
        (first, began), (_, now) = self._checks[0], self._checks[-1]
        seconds = (now - began) / (done - first)
        after = seconds_after_steps(self._plan, replace(self._timings, step=seconds))
        steps = done + ((self._plan.deadline or 0) - clock.now() - after) / seconds
        if self._last_step == np.inf and self._is_flat(schedule):
            self._last_step = done * (1 + ANNEALING_SHARE)
        steps = int(self._towers.least_over_workers(min(steps, self._last_step)))
        if is_last:  # the rate has reached zero, and only much more time is worth raising it again
            return steps if steps > (1 + MIN_EXTENSION) * done else None
        # The next step is the soonest end, since its reports are fetched only if it is the last.
        steps = max(steps, done + 1)
        is_needed = abs(steps - schedule.steps) > MIN_CHANGE * (schedule.steps - done)
        return steps if is_needed else None

    def _is_flat(self, schedule: StepSchedule) -> bool:
        length = int(FLAT_SHARE * schedule.steps / 2) + 1
        if not (self._plan.pace and self._plan.pace.stops_when_flat and self._losses[3 * length :]):
            return False
        now, before = self._losses[-length:], self._losses[-3 * length : -2 * length]
        return bool(np.mean(now) > FLAT_RATIO * np.mean(before))
