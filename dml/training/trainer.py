"""The one training loop. Every worker runs it in lockstep, and only the chief writes.

It knows neither Ray nor MLflow: it is given towers, a run folder and a listener.
"""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, NoReturn

import numpy as np

from dml import data
from dml.config import Config, TensorBoard
from dml.errors import TrainingError
from dml.models.locate import selection_key
from dml.plan.schedule import StepSchedule
from dml.runs.events import Listener, Progress, Saved, Started, Validated
from dml.runs.folder import RunFolder
from dml.training import checkpoints
from dml.training.cohort import Cohort
from dml.training.evaluator import Evaluator
from dml.training.history import History, MetricAccumulator
from dml.training.results import describe, results
from dml.training.teacher_validation import validate_teachers
from dml.training.tensorboard import TensorBoardWriter, alignment_sheet
from dml.training.towers import Towers, check_split
from dml.training.train_step import Report, TrainStep

WARM_UP_STEPS = 3  # left out of the speed: they trace the graph and fill caches
SECONDS_BETWEEN_PROGRESS = 0.2


class Trainer:
    def __init__(
        self,
        config: Config,
        dataset: data.Dataset,
        run: RunFolder,
        towers: Towers,
        listener: Listener,
        allow_code: bool = False,
    ) -> None:
        """Build the cohort of a resolved config, at the run's last checkpoint if it has one."""
        check_split(config, towers.count)
        self._config, self._dataset, self._run, self._towers = config, dataset, run, towers
        self._emit = listener if towers.is_chief else lambda event: None
        self._batches = data.Batches(dataset, config.batch_size, config.seed, config.sampler)
        self._clock = StepSchedule.of(config, self._batches.steps_per_epoch)
        with towers.strategy.scope():
            self.cohort = cohort = Cohort(config, dataset, allow_code)
        self._teachers = validate_teachers(cohort.teachers, dataset, towers, config.batch_size)
        histograms = bool(config.tensorboard.histograms_every)
        self._step = TrainStep(cohort, towers, self._clock, config.accumulate, histograms)
        self._board = TensorBoardWriter(
            config.tensorboard if towers.is_chief else TensorBoard(), run
        )
        self._evaluator = Evaluator(cohort.members, towers, config.batch_size, len(cohort.peers))

        members = self.cohort.members
        self.done, progress = checkpoints.restore(run, members)
        self._saved = self.done
        self._best = progress.get("best", {})
        self._timed = progress.get("timed", {"steps": 0, "seconds": 0.0})
        windows = progress.get("windows", {})
        self._windows = {m.name: MetricAccumulator(**windows.get(m.name, {})) for m in members}
        self._history = History(run, self.done)
        self._shown = 0.0

    def fit(self, should_stop: Callable[[], bool] = lambda: False) -> dict[str, Any] | None:
        """Train to the end and return the summary's results, or save early and return None."""
        clock, first = self._clock, self.done
        names = [member.name for member in self.cohort.members]
        facts = describe(self.cohort) | {"teachers": self._teachers}
        self._emit(Started(first, clock.steps, clock.steps_per_epoch, names, facts))
        rows = self._towers.rows(self._config.batch_size, self._config.accumulate)
        batches = data.prefetched(lambda t: self._batches.at(t, rows), range(first, clock.steps))
        try:
            with closing(batches), closing(self._board):
                began = time.perf_counter()
                for batch in batches:
                    self._board.before(self.done + 1)
                    reports, stop = self._step(self.done, batch, should_stop())
                    self.done += 1
                    if self.done - first > min(WARM_UP_STEPS, clock.steps - 1):
                        self._timed["steps"] += 1
                        self._timed["seconds"] += time.perf_counter() - began
                    self._record(reports)
                    self._board.after(self.done, self.cohort.members, self._step.gradients)
                    if clock.validates(self.done):
                        self._validate()
                    if clock.saves(self.done) or stop:
                        self._save()
                    elif clock.logs(self.done) and self._towers.is_chief:
                        self._history.write(now=False)
                    if stop and self.done < clock.steps:
                        return None
                    began = time.perf_counter()
            return self._finish()
        except OSError as error:
            self._fail(f"Cannot write to {self._run}: {error.strerror or error}.")

    def _speed(self) -> float | None:
        images = self._timed["steps"] * self._config.batch_size
        return images / self._timed["seconds"] if images else None

    def _record(self, reports: dict[str, Report]) -> None:
        self._check_finite("loss", {name: _own_loss(report) for name, report in reports.items()})
        self._check_finite("loss", {name: r.values["loss"] for name, r in reports.items()})
        for name, report in reports.items():
            self._windows[name].add(report)
        logs = self._clock.logs(self.done)
        if not logs and time.monotonic() - self._shown < SECONDS_BETWEEN_PROGRESS:
            return
        self._shown = time.monotonic()
        train = {name: window.metrics() for name, window in self._windows.items()}
        self._emit(Progress(self.done, train, speed := self._speed()))
        if logs:
            for name, report in reports.items():
                metrics = train[name] | {"learning_rate": report.rate}
                self._history.add(self.done, name, metrics, "train/")
                self._windows[name] = MetricAccumulator()
            if speed:
                self._history.add(self.done, None, {"images_per_second": speed})

    def _validate(self) -> None:
        self._step.sync_batch_norm()
        members = self.cohort.members
        with ExitStack() as stack:
            for member in members:
                stack.enter_context(member.averaged())
            answers = self._evaluator(self._dataset.validation)
            scores = {member.name: answers[member.name].metrics() for member in members}
            self._check_finite("validation loss", {k: v["loss"] for k, v in scores.items()})
            for member in members:
                own, best = scores[member.name], self._best.get(member.name)
                if best is None or selection_key(own) > selection_key(best):
                    self._best[member.name] = own | {"step": self.done}
                    member.best = member.read_weights()
                self._history.add(self.done, member.name, own, "val/")
        self._emit(Validated(self.done, scores))

    def _save(self) -> None:
        self._step.sync_batch_norm()
        members = self.cohort.members
        largest = {m.name: np.max([np.abs(w).max() for w in m.read_weights()]) for m in members}
        self._check_finite("largest weight", largest)
        if self._towers.is_chief:
            windows = {name: window.state() for name, window in self._windows.items()}
            progress = {"best": self._best, "timed": self._timed, "windows": windows}
            self._history.write(now=True)  # first, so that no checkpoint is ahead of it
            checkpoints.save(self._run, self.done, members, progress)
            checkpoints.prune(self._run, self.done, self._config.keep_checkpoints)
        self._saved = self.done
        self._emit(Saved(self.done))

    def _finish(self) -> dict[str, Any]:
        for member in self.cohort.members:
            member.write_weights(member.best)
        splits = self._dataset.splits()
        answers = {
            name: self._evaluator(split) for name, split in splits.items() if name != "train"
        }
        if self._towers.is_chief:
            for member in self.cohort.members:
                member.save(self._run)
                if self._config.align:
                    sheet = alignment_sheet(member, self._dataset.validation)
                    (self._run.root / "alignment" / f"{member.name}.png").write(sheet)
        best_steps = {name: best["step"] for name, best in self._best.items()}
        speed = {"steps": self.done, "images_per_second": self._speed()}
        if self._teachers and (test := self._dataset.test):
            tested = Evaluator(self.cohort.teachers, self._towers, self._config.batch_size)(test)
            self._teachers = [t | {"test": tested[t["name"]].metrics()} for t in self._teachers]
        return speed | {"teachers": self._teachers} | results(self.cohort, best_steps, answers)

    def _check_finite(self, what: str, values: dict[str, float]) -> None:
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            if self._towers.is_chief:
                self._history.write(now=True)
            self._fail(
                f"The {what} of {', '.join(broken)} is NaN or infinite at step {self.done}. "
                "Try a lower optimizer.learning_rate in a new run."
            )

    def _fail(self, cause: str) -> NoReturn:
        kept = f"The last good checkpoint is from step {self._saved}."
        raise TrainingError(f"{cause} {kept if self._saved else 'No checkpoint was saved yet.'}")


def _own_loss(report: Report) -> float:
    """The part of a loss that no other member can spoil, which shows where a NaN began."""
    return sum(
        value
        for name, value in report.values.items()
        if name.startswith("loss_") and not name.startswith("loss_mutual_")
    )
