"""The run's curves: steps are averaged over windows, and the windows go to `history.jsonl`."""

import json
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dml.evaluation.classify import macro_precision_recall
from dml.runs.folder import RunFolder
from dml.runs.summary import Metrics
from dml.training.train_step import Report

SECONDS_BETWEEN_WRITES = 2


@dataclass
class MetricAccumulator:
    """One member's totals since the last point of its training curves."""

    steps: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    counts: Any = 0

    def add(self, report: Report) -> None:
        self.steps += 1
        self.sums = {name: self.sums.get(name, 0) + value for name, value in report.values.items()}
        self.counts = np.add(self.counts, report.counts)

    def metrics(self) -> Metrics:
        hits, _, images = self.counts.sum(axis=1)
        precision, _ = macro_precision_recall(self.counts)
        means = {name: total / self.steps for name, total in self.sums.items()}
        return {"accuracy": float(hits / images), "precision": precision} | means

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "sums": self.sums, "counts": np.asarray(self.counts).tolist()}


class History:
    def __init__(self, run: RunFolder, step: int) -> None:
        """Continue from `step`. What a broken run recorded after it is about to be redone."""
        self._file = run.history_file
        self._lines = [json.dumps(record) for record in run.history() if record["step"] <= step]
        self._written = 0.0

    def add(self, step: int, member: str | None, metrics: Metrics, prefix: str = "") -> None:
        named = {prefix + name: value for name, value in metrics.items()}
        record = {"step": step, "time": time.time(), "member": member, "metrics": named}
        self._lines.append(json.dumps(record))

    def write(self, now: bool) -> None:
        if now or time.monotonic() - self._written > SECONDS_BETWEEN_WRITES:
            self._file.write("".join(line + "\n" for line in self._lines).encode())
            self._written = time.monotonic()
