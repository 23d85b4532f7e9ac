"""Lay out the stored results of the matching protocols for the HTML page."""

import hashlib
import json
from collections import defaultdict
from typing import Any

from dml.evaluation import figures
from dml.evaluation.protocols.base import Result
from dml.report import plots


def sections(results: list[Result]) -> list[dict[str, Any]]:
    """One for each task, with all the models that were measured on it."""
    tasks = defaultdict(list)
    for result in sorted(results, key=lambda result: result["concatenated"]):
        tasks[task_name(result), figures.setting(result)].append(result)
    return [
        {
            "result": same[0],
            "setting": setting,
            "models": {figures.subject(result): figures.rows(result) for result in same},
            "plot": plots.uri(plot) if (plot := plots.matching(same)) else None,
        }
        for (_, setting), same in sorted(tasks.items())
    ]


def task_name(result: Result) -> str:
    """Equal for equal data and options, so that MLflow can compare runs."""
    key = json.dumps([result["data"], result["options"]], sort_keys=True)
    return f"{result['protocol']}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
