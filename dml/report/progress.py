"""Shows training's progress on stderr: a live table on a terminal, and plain lines elsewhere."""

import time
from dataclasses import replace
from datetime import timedelta
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from dml import tasks
from dml.runs.events import Event, Progress, Rescheduled, Started, Validated
from dml.runs.headline import ACCURACY
from dml.runs.summary import Metrics

MIN_SECONDS_BETWEEN_LINES = 5
MAX_SECONDS_BETWEEN_LINES = 30


def console(stderr: bool = False) -> Console:
    """Returns a console that prints users' names and paths as they are, and does not wrap them."""
    plain = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not plain.is_terminal:
        plain.width = 200
    return plain


def duration_text(seconds: float) -> str:
    """Returns an estimate of a time in words, no more exactly than it can be known."""
    if seconds < 55:
        return "under a minute"
    if seconds < 90:
        return "about a minute"
    if seconds < 100 * 60:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:,.1f} hours"


class ProgressDisplay:
    """A listener that shows a trainer's events. One can show several runs, one after the other."""

    _started: Started  # that of the latest run

    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._live: Live | None = None
        self._progress = Progress(0, {}, None, None)
        self._validation: dict[str, Metrics] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_table()

    def __call__(self, event: Event) -> None:
        match event:
            case Started():
                self._start(event)
            case Progress():
                if event.seconds_left and self._progress.seconds_left is None:
                    self._console.print(f"Expected time: {duration_text(event.seconds_left)}.")
                self._progress = event
                self._show(MAX_SECONDS_BETWEEN_LINES)
            case Rescheduled():
                self._started = replace(self._started, steps=event.steps)
            case Validated():
                self._validation = event.validation
                is_last = event.step == self._started.steps
                self._show(0 if is_last else MIN_SECONDS_BETWEEN_LINES)
                if is_last:
                    self._stop_table()

    def _start(self, event: Started) -> None:
        self._stop_table()
        self._started, self._progress = event, Progress(event.step, {}, None, None)
        self._validation, self._task = {}, tasks.named(event.task)
        self._printed_at = 0.0
        if event.step >= event.steps:  # all that is left is to measure and save
            return
        verb = f"Resuming from step {event.step}:" if event.step else "Training"
        self._console.print(f"{verb} {', '.join(event.names)} for {event.steps:,} steps.")
        if self._console.is_terminal:
            self._live = Live(
                self._table(), console=self._console, transient=True, redirect_stdout=False
            )
            self._live.start()

    def _stop_table(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None

    def _show(self, seconds_between_lines: float) -> None:
        if self._live:
            self._live.update(self._table())
        elif time.monotonic() - self._printed_at >= seconds_between_lines:
            self._printed_at = time.monotonic()
            metric = self._started.metric
            val = "val" if metric == ACCURACY else f"val {self._task.TITLES[metric]}"
            key = self._task.TRAINING_METRIC
            train = "train" if key == ACCURACY else f"train {self._task.TITLES[key]}"
            members = (
                f"{{}}: loss {{}} {train} {{}} {val} {{}}".format(name, *self._cells(name))
                for name in self._started.names
            )
            self._console.print(" | ".join([self._position(), *members]))

    def _table(self) -> Group:
        table = Table("peer", box=None, pad_edge=False)
        train = self._task.TRAINING_METRIC.replace("_", " ")
        validation = self._task.TITLES[self._started.metric]
        for title in ("loss", f"train {train}", f"validation {validation}"):
            table.add_column(title, justify="right")
        for name in self._started.names:
            table.add_row(name, *self._cells(name))
        position = self._position() if self._progress.train else "compiling the training step"
        bar = Table.grid(padding=(0, 2))
        bar.add_row(ProgressBar(self._started.steps, self._progress.step, 20), position)
        return Group(bar, table)

    def _cells(self, name: str) -> tuple[str, str, str]:
        """The loss is the task's alone, as weight decay can swamp the total when fine-tuning."""
        train, validation = self._progress.train.get(name), self._validation.get(name)
        return (
            f"{train['task_loss']:.3f}" if train else "-",
            f"{train[self._task.TRAINING_METRIC]:.1%}" if train else "-",
            f"{validation[self._started.metric]:.1%}" if validation else "-",
        )

    def _position(self) -> str:
        step, steps = self._progress.step, self._started.steps
        epoch, epochs = (-(-count // self._started.steps_per_epoch) for count in (step, steps))
        parts = [f"epoch {epoch}/{epochs}", f"step {step}/{steps}"]
        if speed := self._progress.images_per_second:
            parts.append(f"{speed:.0f} images/s")
        if seconds := self._progress.seconds_left:
            parts.append(f"{timedelta(seconds=round(seconds))} left")
        return ", ".join(parts)
