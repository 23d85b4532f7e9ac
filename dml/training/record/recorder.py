"""Turns the numbers of training steps into a run's progress events, and into `history.jsonl`."""

import json
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dml.plan import Plan
from dml.runs import history
from dml.runs.events import Listener, Progress
from dml.runs.folder import RunFolder
from dml.runs.summary import Metrics
from dml.tasks import Task
from dml.training.record.timer import RunTimer
from dml.training.step.train_step import Reports, StepReport

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_PROGRESS = 0.5
SECONDS_BETWEEN_WRITES = 2
HIGH_INPUT_WAIT = 0.2
MIN_SECONDS_TO_WARN = 10  # of steps


@dataclass
class MetricAccumulator:
    """One member's totals since the last point of its training curves.

    Attributes:
        sums: The sum of each metric over those steps.
        counts: [3, classes]: the hits, predictions and images of each class.
        rate: The learning rate of the last of them.
    """

    steps: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    counts: Any = 0
    rate: float = 0

    def add(self, report: StepReport) -> None:
        # A checkpoint from an earlier release may lack a metric. Its steps count like this one.
        self.sums = {
            name: self.sums.get(name, self.steps * value) + value
            for name, value in report.values.items()
        }
        self.steps, self.rate = self.steps + 1, report.rate
        self.counts = np.add(self.counts, report.counts)

    def metrics(self, task: Task) -> Metrics:
        """Returns the task's metrics of the counts, and the mean of each other metric."""
        means = {name: total / self.steps for name, total in self.sums.items()}
        return task.training_metrics(np.asarray(self.counts)) | means

    def state(self) -> dict[str, Any]:
        """Returns the attributes as JSON, for a checkpoint."""
        return vars(self) | {"counts": np.asarray(self.counts).tolist()}


class Recorder:
    """Keeps a run's curves, in which a training point is the mean of the steps since the last.

    Args:
        done: The step that the run goes on from. Points that a broken run recorded after it are
            dropped, as they are about to be redone.
        windows: An earlier `state`, or nothing.
    """

    def __init__(
        self,
        plan: Plan,
        run: RunFolder,
        timer: RunTimer,
        emit: Listener,
        done: int,
        windows: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self.schedule, self._task = plan.schedule, plan.task
        self._file, self._timer, self._emit = run.history_file, timer, emit
        self._accumulators = {
            member.name: MetricAccumulator(**windows.get(member.name, {}))
            for member in plan.members
        }
        records = history.records_from(self._file, history.Position())
        ends = [end.offset for record, end in records if record["step"] <= done]
        self._length = max(ends, default=0)
        self._lines: list[str] = []
        self._latest: dict[str, Metrics] = {}
        self._progress_sent_at = self._written = 0.0
        self._has_warned = False

    def is_progress_due(self) -> bool:
        """Returns whether the user has waited long enough for news."""
        return time.monotonic() - self._progress_sent_at >= SECONDS_BETWEEN_PROGRESS

    def add(self, done: int, steps: list[Reports]) -> None:
        """Takes the reports of the latest steps, of which the last is step number `done`."""
        for reports in steps:
            for name, report in reports.items():
                self._accumulators[name].add(report)
        adds_point = self.schedule.logs(done)
        if not adds_point and not self.is_progress_due():
            return
        self._progress_sent_at = time.monotonic()
        stepped = {name: totals for name, totals in self._accumulators.items() if totals.steps}
        self._latest = train = self._latest | {n: t.metrics(self._task) for n, t in stepped.items()}
        speed = self._timer.images_per_second()
        self._emit(Progress(done, train, speed, self._timer.seconds_left(done)))
        if not adds_point:
            return
        for name, totals in stepped.items():
            self.add_point(done, name, train[name] | {"learning_rate": totals.rate}, "train/")
            self._accumulators[name] = MetricAccumulator()
        if speed:
            waiting = self._timer.input_wait() or 0.0
            self.add_point(done, None, {"images_per_second": speed, "input_wait": waiting})
            self._warn_if_starved(done, waiting)

    def add_point(self, step: int, member: str | None, metrics: Metrics, prefix: str = "") -> None:
        """Adds a point to the curves of a member or, for None, of the whole cohort."""
        named = {prefix + name: value for name, value in metrics.items()}
        record = {"step": step, "time": time.time(), "member": member, "metrics": named}
        self._lines.append(json.dumps(record))

    def write(self, now: bool) -> None:
        """Appends the new points, if that must happen `now` or has not happened for a while."""
        if now or time.monotonic() - self._written > SECONDS_BETWEEN_WRITES:
            content = "".join(line + "\n" for line in self._lines).encode()
            if self._length and (self._file.size() or 0) < self._length:  # it was cut meanwhile
                self._length = 0
            self._file.write_after(self._length, content)
            self._length, self._lines = self._length + len(content), []
            self._written = time.monotonic()

    def state(self) -> dict[str, Any]:
        """Returns each member's totals since its last point as JSON, for a checkpoint."""
        return {name: totals.state() for name, totals in self._accumulators.items()}

    def _warn_if_starved(self, done: int, waiting: float) -> None:
        """Warns once, and not in the first epochs, which fill the cache."""
        is_settled = self.schedule.epoch(done) >= min(5, self.schedule.epochs)
        is_long = self._timer.totals["seconds"] >= MIN_SECONDS_TO_WARN
        if waiting > HIGH_INPUT_WAIT and is_settled and is_long and not self._has_warned:
            self._has_warned = True
            logger.warning(
                f"The steps have waited for images {waiting:.0%} of the time. Give the run more "
                "cores, and put DML_CACHE on a fast local disk with room. dml cache shows its use."
            )
