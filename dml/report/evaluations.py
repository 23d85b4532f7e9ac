"""Groups the stored results of the matching protocols for the HTML page."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from dml.evaluation import figures
from dml.evaluation.protocols.base import Result
from dml.report import plots


@dataclass(frozen=True)
class TaskSection:
    """The results of several models on one task, which is a protocol with its data and options.

    Attributes:
        result: One model's result, from which the page takes the protocol, data and notes.
        setting: The task in words.
        models: The table's row for each model, by name.
        plot: The CMC or ROC curves, if the protocol has any.
    """

    result: Result
    setting: str
    models: dict[str, Any]
    plot: plots.Charts | None


def sections(results: list[Result]) -> list[TaskSection]:
    """Returns a section for each task, with all the models that were measured on it."""
    results_by_task = defaultdict(list)
    for result in sorted(results, key=lambda result: result["concatenated"]):
        results_by_task[task_name(result), figures.setting(result)].append(result)
    return [_section(results_by_task[task]) for task in sorted(results_by_task)]


def _section(results: list[Result]) -> TaskSection:
    return TaskSection(
        result=results[0],
        setting=figures.setting(results[0]),
        models={figures.subject(result): figures.rows(result) for result in results},
        plot=plots.matching(results),
    )


def task_name(result: Result) -> str:
    """Returns a name that is equal for equal data and options, so that MLflow can compare runs."""
    key = json.dumps([result["data"], result["options"]], sort_keys=True)
    return f"{result['protocol']}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
