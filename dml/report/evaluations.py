"""Keep the results of the matching protocols with their run, and lay them out for its page."""

import hashlib
import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from dml.events import Say
from dml.matching import figures
from dml.matching.protocol import Result
from dml.models.locate import locate
from dml.report import plots
from dml.run_folder import EVALUATION_FORMAT, RunFolder
from dml.storage import place
from dml.tracking.attach import attach


def record(run: RunFolder, model: str, result: Result, tracking_uri: str | None, say: Say) -> None:
    """In the run folder and in MLflow. Failures are only reported, since the result stands."""
    first, *others = locate(model)
    if not others and str(first) != str(run.model_file(result["model"])):
        # An export or a template net bears its peer's name, and must not replace its results.
        result = result | {"model": re.sub(r"[^\w.-]", "_", str(first).rpartition("/models/")[2])}
    name = f"{'all' if others else result['model']}-{_task(result)}"
    files = {f"{name}.json": json.dumps({"format": EVALUATION_FORMAT} | result, indent=2).encode()}
    if plot := plots.matching([result]):
        files[f"{name}.png"] = plot
    try:
        for file, content in files.items():
            (run.evaluations / file).write(content)
        say(f"Saved as {run.evaluations / name}.json.")
    except OSError as error:
        say(f"The result is not saved in {run}: {error.strerror or error}.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = place(Path(scratch, run.evaluations.name))
        for file, content in files.items():
            (folder / file).write(content)
        metrics = {f"{name}/{key}": value for key, value in figures.numbers(result).items()}
        attach(run, folder, tracking_uri, say, metrics)


def sections(results: list[Result]) -> list[dict[str, Any]]:
    """One for each task, with all the models that were measured on it."""
    tasks = defaultdict(list)
    for result in sorted(results, key=lambda result: result["concatenated"]):
        tasks[_task(result), figures.setting(result)].append(result)
    return [
        {
            "result": same[0],
            "setting": setting,
            "models": {figures.subject(result): figures.rows(result) for result in same},
            "plot": plots.uri(plot) if (plot := plots.matching(same)) else None,
        }
        for (_, setting), same in sorted(tasks.items())
    ]


def _task(result: Result) -> str:
    """Equal for equal data and options, so that MLflow can compare runs."""
    key = json.dumps([result["data"], result["options"]], sort_keys=True)
    return f"{result['protocol']}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
