"""Brings MLflow up to date with a run that is not training."""

from dml.errors import InputError, TrainingError
from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from dml.runs.summary import PipelineSummary, Tracking
from dml.runs.summary_writer import SummaryWriter
from dml.tracking import sender, store


def resend(folder: str, tracking_uri: str | None) -> Tracking:
    """Sends whatever the store lacks of a run or a pipeline, and returns where it is there."""
    run = RunFolder(storage_path(folder))
    summary = run.summary()
    uri = store.choose(tracking_uri, summary)
    if uri == store.OFF:
        raise InputError("Tracking is off. Name a store with --tracking-uri.")
    if isinstance(summary, PipelineSummary):
        for stage in (run.stage(record.folder) for record in summary.stages):
            if stage.summary_file.exists() and stage.run_summary().peers:
                resend(str(stage), uri)
    elif not summary.peers:
        raise InputError(f"{run} has not trained yet, so there is nothing to send.")
    with run.root.lock():
        state = sender.send_now(run, uri)
        if state.problem is not None:
            raise TrainingError(f"MLflow at {store.redact(uri)} failed: {state.problem}.")
        tracking = Tracking(tracking_uri=store.redact(uri), run_id=state.run_id)
        SummaryWriter(run, run.summary()).update(mlflow=tracking)
    return tracking
