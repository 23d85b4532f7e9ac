"""The one writer of a run's `summary.json`."""

import threading
from typing import Any

from dml.runs.events import Event, Saved, Started
from dml.runs.folder import RunFolder, Summary


class SummaryWriter:
    def __init__(self, run: RunFolder, summary: Summary) -> None:
        self.summary = summary
        self.started = False
        self._run = run
        self._lock = threading.Lock()  # MLflow's run id arrives on another thread

    def update(self, **entries: Any) -> None:
        with self._lock:
            self.summary = self.summary | entries
            self._run.write_summary(self.summary)

    def on_event(self, event: Event) -> None:
        if isinstance(event, Started):
            # Workers that restart after a fault start again, within this same process.
            resumed_from = self.summary["resumed_from"] if self.started else event.step
            self.started = True
            self.summary.pop("error", None)
            self.update(
                status="running", steps=event.step, resumed_from=resumed_from, **event.facts
            )
        elif isinstance(event, Saved):
            self.update(steps=event.step)
