"""Learning-rate schedules: the share of the peak rate at a point in the run."""

import math
from typing import Any

from pydantic import Field, PositiveFloat

from dml.config.options import Options, choose


class Schedule(Options):
    name: str

    def share(self, epoch: float, epochs: float) -> float:
        raise NotImplementedError


class Constant(Schedule):
    def share(self, epoch: float, epochs: float) -> float:
        return 1.0


class Cosine(Schedule):
    def share(self, epoch: float, epochs: float) -> float:
        return _glide(1, 0, epoch / epochs)


class OneCycle(Schedule):
    """Up from 1/25 of the peak, then down to zero (Smith and Topin 2019)."""

    peak_at: float = Field(0.3, gt=0, lt=1)

    def share(self, epoch: float, epochs: float) -> float:
        done = epoch / epochs
        if done < self.peak_at:
            return _glide(1 / 25, 1, done / self.peak_at)
        return _glide(1, 0, (done - self.peak_at) / (1 - self.peak_at))


class Step(Schedule):
    every: PositiveFloat  # epochs
    factor: float = Field(0.1, gt=0, le=1)

    def share(self, epoch: float, epochs: float) -> float:
        return self.factor ** (epoch // self.every)


SCHEDULES: dict[str, type[Schedule]] = {
    "one_cycle": OneCycle,
    "cosine": Cosine,
    "constant": Constant,
    "step": Step,
}


def parse_schedule(raw: Any) -> Schedule:
    """From a name, or a block with `name` and options."""
    block = {"name": "one_cycle", **raw} if isinstance(raw, dict) else {"name": raw}
    return choose(SCHEDULES, str(block["name"]), block, "schedule")


def _glide(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2
