"""A training step that is taken in parts, each at its own pace and with its own time."""

import time
from collections.abc import Sequence

from dml.plan.schedule import StepSchedule
from dml.training.cohort.cohort import Cohort
from dml.training.devices.towers import Placed, Towers
from dml.training.step.train_step import Reports, StartedStep, TrainStep


class SplitStep(TrainStep):
    """A `TrainStep` with one graph for the peers of each pace, and one for each twin.

    The parts take turns, so whatever else loads the machine slows them all alike. A step has no
    report of a member that sits it out.
    """

    def __init__(
        self,
        cohort: Cohort,
        towers: Towers,
        schedule: StepSchedule,
        micro_batches: int = 1,
        keep_gradients: bool = False,
    ) -> None:
        super().__init__(cohort, towers, schedule, micro_batches, keep_gradients)
        self._finished: list[Reports] = []
        self._must_stop = False
        self._parts = [
            (name, part.members, TrainStep(part, towers, schedule, micro_batches, keep_gradients))
            for name, part in cohort.parts()
        ]

    def start(self, step: int, parts: list[Placed], stop: bool) -> StartedStep:
        """Takes the whole step, since a part's time is known only once it has been waited for."""
        reports: Reports = {}
        self.part_seconds = {name: 0.0 for name, *_ in self._parts}
        for name, members, part in self._parts:
            if step % members[0].every:
                continue
            began, part.schedule = time.perf_counter(), self.schedule
            started = part.start(step, parts, stop)
            (part_reports,), stop = part.fetch([started])
            self.part_seconds[name] += time.perf_counter() - began
            reports |= part_reports
        latest = {
            member.name: gradients
            for _, members, part in self._parts
            for member, gradients in zip(members, part.gradients, strict=False)
        }
        self.gradients = [latest.get(member.name, []) for member in self._cohort.members]
        self._finished.append(reports)
        self._must_stop = stop
        return started

    def fetch(self, steps: Sequence[StartedStep]) -> tuple[list[Reports], bool]:
        """Hands over what `start` has read already."""
        finished, self._finished = self._finished, []
        return finished, self._must_stop
