"""The one training loop. Every worker runs it in lockstep, and only the chief writes.

It knows neither Ray nor MLflow: it is given a plan, towers, a run folder and a listener.
"""

import logging
import math
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from typing import NoReturn

import numpy as np

from dml import data
from dml.config import TensorBoard
from dml.errors import DataChanged, TrainingError, format_list
from dml.plan import Plan, StepSchedule
from dml.plan.time_budget import fitted_schedule
from dml.runs.events import Listener, Rescheduled, Saved, Started, Validated
from dml.runs.folder import RunFolder
from dml.runs.summary import Results
from dml.system import logs
from dml.system.backend import collector_paused
from dml.system.paths import DiskFull
from dml.training.cohort.cohort import Cohort
from dml.training.cohort.exchange import Exchange
from dml.training.cohort.first_heads import fit_first_heads
from dml.training.cohort.teacher_passes import prepare_teachers
from dml.training.devices import memory
from dml.training.devices.towers import Placed, Towers, check_split, fed
from dml.training.record import checkpoints
from dml.training.record.recorder import Recorder
from dml.training.record.tensorboard import TensorBoardWriter
from dml.training.record.timer import RunTimer
from dml.training.step.pacer import Pacer
from dml.training.step.split_step import SplitStep
from dml.training.step.train_step import Reports, StartedStep, StepReport, TrainStep
from dml.training.step.trial import time_steps, with_forward
from dml.training.validation import finishing
from dml.training.validation.evaluator import Evaluator
from dml.training.validation.selection import replaces_kept
from dml.training.validation.teacher_validation import validate_teachers

logger = logging.getLogger(__name__)


class Trainer:
    """Builds the cohort of a plan, restores it from the run's last checkpoint, and trains it.

    Args:
        run: The folder that gets the curves, checkpoints and models.
        listener: Gets the chief's events.
        allow_code: Whether input models may run the Python functions that they name.

    Attributes:
        plan: As given, with the steps that a time budget has become.
        predictions: Those of the saved models, once `fit` has finished.
        done: The number of finished steps.
    """

    @memory.explained()
    def __init__(
        self,
        plan: Plan,
        run: RunFolder,
        towers: Towers,
        listener: Listener,
        allow_code: bool = False,
    ) -> None:
        check_split(plan, towers.count)
        self.plan, self._run, self._towers = plan, run, towers
        self._emit = listener if towers.is_chief else lambda event: None
        stored = prepare_teachers(plan, allow_code)
        sources = [teacher.targets for teacher in stored.values()]
        self._batches = data.Batches(
            plan.dataset,
            plan.batch_size,
            plan.recipe.seed,
            plan.sampler,
            sources,
            plan.recipe.unlabelled_ratio,
        )
        logger.log(logs.PROGRESS, f"Building {format_list([peer.net for peer in plan.peers])}.")
        with towers.strategy.scope(), collector_paused():
            self.cohort = cohort = Cohort(plan, allow_code, stored)
        self._images = f"{plan.dataset.fingerprint} {plan.dataset.unlabelled_digest}"
        self.done, progress = checkpoints.restore(run, cohort.members, self._images)
        self._micro_batches = memory.choose_micro_batches(
            plan, cohort, towers, progress.get("micro_batches")
        )
        rows_at_once = plan.batch_size // self._micro_batches
        self._evaluator = Evaluator(cohort.members, plan.task, towers, rows_at_once)
        self._teachers = validate_teachers(cohort.teachers, plan, self._evaluator)
        self._of_peers = of_peers = Evaluator(cohort.peers, plan.task, towers, rows_at_once)
        self._exchange = Exchange(plan, cohort, of_peers) if plan.codistils else None
        if plan.fits_heads and not self.done:
            fit_first_heads(plan, cohort, of_peers)
        if self._exchange and progress.get("images") != self._images:
            self._exchange.refresh(is_first=not self.done, has_new_images=True)
        board = plan.recipe.tensorboard
        histograms = bool(board.histograms_every)
        is_split = plan.same_time_twins or any(peer.every > 1 for peer in cohort.peers)
        kind_of_step = SplitStep if is_split else TrainStep
        self._step = kind_of_step(cohort, towers, plan.schedule, self._micro_batches, histograms)
        self._rows = towers.rows(plan.batch_size, self._micro_batches)
        self._pacer: Pacer | None = None
        if plan.deadline:
            self._fit_schedule(progress.get("schedule"))
        self._board = TensorBoardWriter(board if towers.is_chief else TensorBoard(), run)

        self._saved_step = self.done
        self._validated_step = progress.get("validated", self.done)
        self._best_scores = progress.get("best", {})
        self.timer = RunTimer(self.plan, progress.get("timed"), self.done)
        if self._exchange:
            self.timer.add_exchange(self._exchange.seconds)
        windows = progress.get("windows", {})
        self._recorder = Recorder(self.plan, run, self.timer, self._emit, self.done, windows)
        self._unfetched: list[StartedStep] = []
        self.predictions: finishing.PredictionsBySplit = {}

    @memory.explained()
    def fit(self, should_stop: Callable[[], bool] = lambda: False) -> Results | None:
        """Trains to the end and returns the results, or saves early and returns None.

        Args:
            should_stop: Asked before each step. All workers stop if it is true on any of them.
        """
        schedule = self.plan.schedule
        self._emit(
            Started(
                step=self.done,
                **asdict(schedule),
                micro_batches=self._micro_batches,
                names=[member.name for member in self.cohort.members],
                peers=finishing.describe_peers(self.plan, self.cohort),
                teachers=self._teachers,
                devices=self._towers.describe(),
                task=self.plan.task.name,
                metric=self.plan.selected_by,
                every=tuple(peer.every for peer in self.cohort.peers),
            )
        )
        steps = range(self.done, sys.maxsize if self._pacer else schedule.steps)
        loaders = self._towers.loaders(self.plan.images_in_a_batch, self.plan.dataset.shape)
        batches = fed(self._read_or_error, self._place, steps, loaders)
        try:
            with closing(batches), closing(self._board):
                if self._validated_step < self.done and schedule.validates(self.done):
                    self._validate()  # changed images had prevented it
                    self._save()
                # The next batch is known a step early, so that all workers can stop together.
                upcoming = next(batches, None)
                self._stop_if_changed(isinstance(upcoming, DataChanged))
                began = time.perf_counter()
                while self.done < schedule.steps and isinstance(batch := upcoming, list):
                    if self._exchange and self._exchange.is_due(self.done, schedule):
                        self._refresh(self._exchange)
                        began = time.perf_counter()
                    upcoming = next(batches, None)
                    waited = time.perf_counter() - began
                    has_changed = isinstance(upcoming, DataChanged)
                    self._board.before(self.done + 1)
                    reports, stop = self._take_step(batch, should_stop() or has_changed)
                    self.timer.add_step(
                        time.perf_counter() - began, waited, self._step.part_seconds
                    )
                    if reports:
                        self._check_losses(reports)
                        self._recorder.add(self.done, reports)
                    self._board.after(self.done, self.cohort.members, self._step.gradients)
                    schedule = self._keep_pace(reports)
                    if schedule.validates(self.done):
                        self._validate()
                    if schedule.saves(self.done) or stop:
                        self._save()
                    elif schedule.logs(self.done) and self._towers.is_chief:
                        self._recorder.write(now=False)
                    if stop and self.done < schedule.steps:
                        self._stop_if_changed(has_changed)
                        return None
                    began = time.perf_counter()
            return self._finish()
        except DataChanged:
            if self._saved_step < self.done and self._towers.workers == 1:
                self._save()
            raise
        except (OSError, DiskFull) as error:
            reason = f"Cannot write to {self._run}: {getattr(error, 'strerror', None) or error}."
            self._fail(str(error) if isinstance(error, DiskFull) else reason)

    def _read(self, step: int) -> data.Batch:
        return self._batches.at(step, self._rows)

    def _read_or_error(self, step: int) -> data.Batch | DataChanged:
        try:
            return self._read(step)
        except DataChanged as error:
            return error

    def _place(self, batch: data.Batch | DataChanged) -> list[Placed] | DataChanged:
        return batch if isinstance(batch, DataChanged) else self._step.place(batch)

    def _take_step(self, batch: list[Placed], stop: bool) -> tuple[list[Reports], bool]:
        """Starts a step, and only now and then waits for the devices.

        It always waits before anything is logged, validated or saved, so a NaN is found first.
        Several workers wait at every step, since that is how they agree to stop.

        Returns:
            The reports of the steps that it waited for, and whether the run must stop.
        """
        self._unfetched.append(self._step.start(self.done, batch, stop))
        self.done += 1
        schedule = self.plan.schedule
        is_due = schedule.logs(self.done) or schedule.saves(self.done)
        if not (is_due or self._recorder.is_progress_due() or stop or self._towers.workers > 1):
            return [], False
        steps, self._unfetched = self._unfetched, []
        return self._step.fetch(steps)

    def _refresh(self, exchange: Exchange) -> None:
        dataset = self.plan.dataset
        for split in dataset.train, dataset.unlabelled, dataset.validation:
            self._require_unchanged(split)
        self._step.sync_batch_norm()
        exchange.refresh()
        self.timer.add_exchange(exchange.seconds)

    def _stop_if_changed(self, has_changed: bool) -> None:
        """Saves and stops on every worker, if an image that any of them needs has changed."""
        if not self._towers.least_over_workers(not has_changed):
            if self._saved_step < self.done:
                self._save()
            self._towers.least_over_workers(0)  # waits until the chief has saved
            raise DataChanged("An image is gone or has changed, since it was checked.")

    def _require_unchanged(self, split: data.Split | None) -> None:
        """Workers cannot stop together in the middle of a split, so several check it beforehand."""
        if split and self._towers.workers > 1:
            self._stop_if_changed(bool(split.changed(only_unread=True)))

    def _fit_schedule(self, earlier: dict[str, int] | None) -> None:
        """Turns the time budget into steps, unless workers that were restarted have done so."""
        if earlier:
            schedule = StepSchedule(**earlier)
        else:
            logger.log(logs.PROGRESS, "Timing a few steps, to see how many fit the time.")
            timings = time_steps(self.plan, self.cohort, self._towers, self._step, self._read)
            if self.plan.codistils or self.plan.fits_heads:
                timings = with_forward(timings, self.plan, self._of_peers, self._towers)
            schedule = fitted_schedule(self.plan, timings)
            if self._exchange:
                schedule = self._exchange.with_time_for_it(schedule, timings)
            if timings.left < schedule.steps * timings.step:
                logger.warning("The time was too short to start in, so the run takes longer.")
            if self.plan.pace:
                self._pacer = Pacer(self.plan, timings, self._towers)
        self._follow(schedule)

    def _follow(self, schedule: StepSchedule) -> None:
        self.plan, self._step.schedule = replace(self.plan, schedule=schedule), schedule
        for member in self.cohort.members:
            member.objective.epochs.assign(schedule.epochs)

    def _keep_pace(self, reports: list[Reports]) -> StepSchedule:
        """Returns the schedule, with the number of steps that now fits the time."""
        schedule = self.plan.schedule
        if self._pacer and (steps := self._pacer.revised(schedule, self.done, reports)):
            self._follow(schedule := replace(schedule, steps=steps))
            self.timer.plan, self._recorder.schedule = self.plan, schedule
            self._emit(Rescheduled(steps))
        return schedule

    def _check_losses(self, steps: list[Reports]) -> None:
        """Stops at the first of the latest steps in which a loss is not finite."""
        for step, reports in enumerate(steps, self.done - len(steps) + 1):
            self._check_finite("loss", {name: _own_loss(r) for name, r in reports.items()}, step)
            totals = {name: report.values["loss"] for name, report in reports.items()}
            self._check_finite("loss", totals, step)

    def _validate(self) -> None:
        """Measures the members' averaged weights, and keeps those that are their best so far.

        Without validation images, the latest count as the best.
        """
        began = time.perf_counter()
        self._require_unchanged(validation := self.plan.dataset.validation)
        self._step.sync_batch_norm()
        members = self.cohort.members
        plan, is_last = self.plan, self.done >= self.plan.schedule.steps
        with ExitStack() as stack:
            for member in members:
                stack.enter_context(member.averaged())
            predictions = self._evaluator(validation) if validation else {}
            scores = {name: each.metrics() for name, each in predictions.items()}
            losses = {name: metrics["loss"] for name, metrics in scores.items()}
            self._check_finite("validation loss", losses, self.done)
            for member in members:
                metrics, kept = scores.get(member.name, {}), self._best_scores.get(member.name)
                own = predictions.get(member.name)
                if not own or replaces_kept(
                    plan.recipe.select, own, kept, plan.selected_by, is_last
                ):
                    self._best_scores[member.name] = metrics | {"step": self.done}
                    member.best = member.read_weights()
                if metrics:
                    self._recorder.add_point(self.done, member.name, metrics, "val/")
        self._validated_step = self.done
        self.timer.add_validation(time.perf_counter() - began)
        self._emit(Validated(self.done, scores))

    def _save(self) -> None:
        """Writes a checkpoint, unless a weight is not finite."""
        began = time.perf_counter()
        self._step.sync_batch_norm()
        members = self.cohort.members
        largest = {m.name: np.max([np.abs(w).max() for w in m.read_weights()]) for m in members}
        self._check_finite("largest weight", largest, self.done)
        if self._towers.is_chief:
            progress = {
                "best": self._best_scores,
                "validated": self._validated_step,
                "timed": self.timer.totals,
                "windows": self._recorder.state(),
                "micro_batches": self._micro_batches,
                "images": self._images,
                "schedule": asdict(self.plan.schedule),
            }
            self._recorder.write(now=True)  # first, so that no checkpoint is ahead of it
            checkpoints.save(self._run, self.done, members, progress)
            checkpoints.delete_old(self._run, self.done, self.plan.recipe.keep_checkpoints)
        self._saved_step = self.done
        self.timer.add_save(time.perf_counter() - began)
        self._emit(Saved(self.done))

    def _finish(self) -> Results:
        """Measures and saves each member as it was at its best."""
        cohort, dataset = self.cohort, self.plan.dataset
        if not self._best_scores:  # the run has become shorter, with fewer images
            self._validate()
            self._save()
        self._require_unchanged(dataset.validation)
        self._require_unchanged(dataset.test)
        run = self._run if self._towers.is_chief else None
        steps = {name: best["step"] for name, best in self._best_scores.items()}
        peers, ensemble, self.predictions = finishing.finish_members(
            self.plan, cohort, self._evaluator, run, steps
        )
        return Results(
            steps=self.done,
            images_per_second=self.timer.images_per_second(),
            input_wait=self.timer.input_wait(),
            peers=peers,
            teachers=finishing.finish_teachers(self._teachers, cohort, self._evaluator, dataset),
            ensemble=ensemble,
            costs=finishing.measure_costs(self.plan, cohort, self._towers, self._run),
        )

    def _check_finite(self, what: str, values: dict[str, float], step: int) -> None:
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            if self._towers.is_chief:
                self._recorder.write(now=True)
            self._fail(
                f"The {what} of {', '.join(broken)} is NaN or infinite at step "
                f"{step}. Try a lower optimizer.learning_rate in a new run."
            )

    def _fail(self, cause: str) -> NoReturn:
        if not (step := self._saved_step):
            raise TrainingError(f"{cause} No checkpoint was saved yet.")
        raise TrainingError(f"{cause} The last good checkpoint is from step {step}.")


def _own_loss(report: StepReport) -> float:
    """Returns the part of a loss that no other member can spoil, which shows where a NaN began."""
    return sum(
        value
        for name, value in report.values.items()
        if name.startswith("loss_") and not name.startswith("loss_mutual_")
    )
