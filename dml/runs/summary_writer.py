"""The one writer of `summary.json`."""

import json
import threading
import time
from typing import Any, Generic, TypeVar

from dml.runs.folder import RunFolder
from dml.runs.summary import FolderSummary

AnySummary = TypeVar("AnySummary", bound=FolderSummary)


class SummaryWriter(Generic[AnySummary]):
    """Holds the summary of a run or a pipeline, and writes it again after each change.

    Attributes:
        summary: The summary as it now stands.
    """

    def __init__(self, run: RunFolder, summary: AnySummary) -> None:
        self.summary = summary
        self._run = run
        self._lock = threading.Lock()  # MLflow's run id arrives on another thread

    def update(self, **entries: Any) -> None:
        """Sets the summary's keys of these names, and replaces the file. None removes a key.

        A new `status` also sets `ended`.
        """
        if status := entries.get("status"):
            entries["ended"] = None if status == "running" else entries.get("ended", time.time())
        with self._lock:
            self.summary = self.summary.model_copy(update=entries)
            text = json.dumps(self.summary.model_dump(), indent=2, allow_nan=False)
            self._run.summary_file.write(text.encode() + b"\n")
