"""Bring MLflow up to date with a run that is not training."""

import threading
from typing import Any

from dml.errors import InputError, TrainingError
from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from dml.tracking import sender, store


def resend(folder: str, tracking_uri: str | None) -> dict[str, str]:
    """Returns the summary's `mlflow` entry."""
    run = RunFolder(storage_path(folder))
    summary = run.summary()
    uri = store.choose(tracking_uri, summary)
    if uri == store.OFF:
        raise InputError("Tracking is off. Name a store with --tracking-uri.")
    for record in summary.get("stages", []):
        stage = RunFolder(run.root / record["folder"])
        if stage.summary_file.exists() and "peers" in stage.summary():
            resend(str(stage), uri)
    if not {"peers", "stages"} & set(summary):
        raise InputError(f"{run} has not trained yet, so there is nothing to send.")
    ended = threading.Event()
    ended.set()
    state: dict[str, Any] = {}
    with run.root.lock(), store.using(uri):
        if not sender.send(run, uri, ended, state.update):
            raise TrainingError(f"MLflow at {store.redact(uri)} failed: {state['problem']}.")
        tracked = {"tracking_uri": store.redact(uri), "run_id": state["run_id"]}
        run.write_summary(run.summary() | {"mlflow": tracked})
    return tracked
