"""Learning-rate schedules, which give the fraction of the peak rate at each point of a run."""

import math
from typing import Any

from pydantic import Field, PositiveFloat

from dml.config.options import Options, choose


class Schedule(Options):
    """A schedule with its constants, as a recipe's `optimizer.schedule` gives it."""

    name: str

    def rate_factor(self, epoch: float, epochs: float) -> float:
        """Returns the factor of the learning rate after `epoch` of the run's `epochs`."""
        raise NotImplementedError


class Constant(Schedule):
    """The peak rate throughout."""

    def rate_factor(self, epoch: float, epochs: float) -> float:
        return 1.0


class Cosine(Schedule):
    """A half cosine from the peak rate down to zero (Loshchilov and Hutter 2017)."""

    def rate_factor(self, epoch: float, epochs: float) -> float:
        return _half_cosine(1, 0, epoch / epochs)


class OneCycle(Schedule):
    """A rise from 1/25 of the peak rate, and then a fall to zero (Smith and Topin 2019).

    `peak_at` is the fraction of the run after which the rate peaks.
    """

    peak_at: float = Field(0.3, gt=0, lt=1)

    def rate_factor(self, epoch: float, epochs: float) -> float:
        done = epoch / epochs
        if done < self.peak_at:
            return _half_cosine(1 / 25, 1, done / self.peak_at)
        return _half_cosine(1, 0, (done - self.peak_at) / (1 - self.peak_at))


class StepDecay(Schedule):
    """A rate that is multiplied by `factor` after each `every` epochs."""

    every: PositiveFloat
    factor: float = Field(0.1, gt=0, le=1)

    def rate_factor(self, epoch: float, epochs: float) -> float:
        return self.factor ** (epoch // self.every)


SCHEDULES: dict[str, type[Schedule]] = {
    "one_cycle": OneCycle,
    "cosine": Cosine,
    "constant": Constant,
    "step": StepDecay,
}


def parse_schedule(raw: Any) -> Schedule:
    """Parses a schedule from its name, or from a block with `name` and options."""
    block = {"name": "one_cycle", **raw} if isinstance(raw, dict) else {"name": raw}
    return choose(SCHEDULES, str(block["name"]), block, "schedule")


def _half_cosine(start: float, end: float, done: float) -> float:
    """Returns the value that goes from `start` to `end` as `done` goes from 0 to 1."""
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2
