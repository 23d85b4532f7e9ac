"""Progress on stderr: a live table on a terminal, and plain lines anywhere else."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from dml.runs.events import Event, Metrics, Progress, Started, Validated

MIN_SECONDS_BETWEEN_LINES = 5
MAX_SECONDS_BETWEEN_LINES = 30


def console(stderr: bool = False) -> Console:
    """Prints users' names and paths as they are, and leaves wrapping to the terminal."""
    plain = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not plain.is_terminal:
        plain.width = 200
    return plain


class ProgressDisplay:
    """A listener. One can show several runs, one after the other."""

    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._live: Live | None = None
        self._validation: dict[str, Metrics] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
        self._live = None

    def __call__(self, event: Event) -> None:
        match event:
            case Started():
                self._start(event)
            case Progress():
                self._progress = event
                self._show(MAX_SECONDS_BETWEEN_LINES)
            case Validated():
                self._validation = event.validation
                last = event.step == self._started.steps
                self._show(0 if last else MIN_SECONDS_BETWEEN_LINES)
                if last:
                    self.__exit__()

    def _start(self, event: Started) -> None:
        self.__exit__()
        self._started, self._progress = event, Progress(event.step, {}, None)
        self._validation = {}
        self._first: tuple[int, float] | None = None
        self._printed = 0.0
        verb = f"Resuming from step {event.step}:" if event.step else "Training"
        self._console.print(f"{verb} {', '.join(event.names)} for {event.steps:,} steps.")
        if self._console.is_terminal:
            self._live = Live(
                self._table(), console=self._console, transient=True, redirect_stdout=False
            )
            self._live.start()

    def _show(self, quiet_seconds: float) -> None:
        self._first = self._first or (self._progress.step, time.monotonic())
        if self._live:
            self._live.update(self._table())
        elif time.monotonic() - self._printed >= quiet_seconds:
            self._printed = time.monotonic()
            peers = (
                "{}: loss {} train {} val {}".format(name, *self._cells(name))
                for name in self._started.names
            )
            self._console.print(" | ".join([self._position(), *peers]))

    def _table(self) -> Group:
        table = Table("peer", box=None, pad_edge=False)
        for title in ("loss", "train accuracy", "validation accuracy"):
            table.add_column(title, justify="right")
        for name in self._started.names:
            table.add_row(name, *self._cells(name))
        bar = Table.grid(padding=(0, 2))
        bar.add_row(ProgressBar(self._started.steps, self._progress.step, 20), self._position())
        return Group(bar, table)

    def _cells(self, name: str) -> tuple[str, str, str]:
        train, validation = self._progress.train.get(name), self._validation.get(name)
        return (
            f"{train['loss']:.3f}" if train else "-",
            f"{train['accuracy']:.1%}" if train else "-",
            f"{validation['accuracy']:.1%}" if validation else "-",
        )

    def _position(self) -> str:
        step, steps, per_epoch = (
            self._progress.step,
            self._started.steps,
            self._started.steps_per_epoch,
        )
        parts = [f"epoch {-(-step // per_epoch)}/{-(-steps // per_epoch)}", f"step {step}/{steps}"]
        if speed := self._progress.images_per_second:
            parts.append(f"{speed:.0f} images/s")
        if self._first and self._first[0] < step < steps:
            pace = (time.monotonic() - self._first[1]) / (step - self._first[0])
            parts.append(f"{timedelta(seconds=round(pace * (steps - step)))} left")
        return ", ".join(parts)
