"""A pipeline as one tree of MLflow runs: itself, its stages, and their peers."""

from typing import Any

from dml.config import flatten
from dml.errors import TrainingError
from dml.runs.folder import RunFolder
from dml.runs.storage import StoragePath
from dml.runs.summary import FolderSummary, PipelineSummary, SeedGain, StageRecord
from dml.tracking import logged_model, registry, store
from dml.tracking.mlflow_run import MlflowRun, experiment, find


class PipelineSync:
    """A stage that trains is tracked like any run, and only adopted here."""

    def __init__(self, run: RunFolder, summary: FolderSummary, uri: str) -> None:
        self._run = run
        client = store.connect(uri)
        self.parent = MlflowRun(client, experiment(client, uri), summary.id, run.root.name)
        self.parent.set_tag("dml.folder", run)
        self._sent: dict[str, str] = {}

    def sync(self, summary: PipelineSummary) -> None:
        for record in summary.stages:
            status = summary.status if record.status == "running" else record.status
            if self._sent.get(record.folder) != status and self._send(summary, record, status):
                self._sent[record.folder] = status
        if repeats := summary.repeats:
            for entry in [*repeats.peers, repeats.all]:
                values = {"accuracy": entry.accuracy}
                if isinstance(entry, SeedGain):
                    values["gain"] = entry.gain
                    values |= zip(("gain_low", "gain_high"), entry.interval or (), strict=False)
                named = {f"{entry.name or 'all'}/{key}": value for key, value in values.items()}
                self.parent.log_results(named, repeats.count)
        self.parent.set_status(summary.status)

    def _send(self, summary: PipelineSummary, record: StageRecord, status: str) -> bool:
        client, folder = self.parent.client, self._run.stage(record.folder)
        if record.kind in ("train", "distil", "prune"):
            exists = folder.summary_file.exists()
            found = exists and find(client, self.parent.experiment_id, folder.summary().id)
            if found:
                client.set_tag(found.info.run_id, "mlflow.parentRunId", self.parent.id)
            return bool(found)
        tracked = _stage(self.parent, summary, record.folder)
        values = flatten(record.result)
        numbers = {k: v for k, v in values.items() if type(v) in (int, float)}
        tracked.log_results({key.replace(".", "/"): value for key, value in numbers.items()})
        for name, value in ({k: values[k] for k in values.keys() - numbers.keys()}).items():
            tracked.set_tag(f"dml.{name}", value)
        if record.error:
            tracked.set_tag("dml.error", record.error)
        for name in folder.root.children() if status == "finished" else []:
            tracked.log_file(folder.root / name)
        tracked.set_status(status)
        return True


def register(
    run: RunFolder, stage: str, uri: str, file: StoragePath, name: str, measured: dict[str, Any]
) -> str:
    """Log `file` under a stage's run, and make it a version of `name`. Returns its URI."""
    summary = run.summary()
    try:
        with store.using(uri):
            tracked = _stage(PipelineSync(run, summary, uri).parent, summary, stage)
            source = logged_model.log(tracked, file)
            return registry.register(tracked.client, name, source, tracked.id, measured)
    except Exception as error:
        raise TrainingError(
            f"Cannot register in MLflow at {store.redact(uri)}: {store.explain(error, uri)}. "
            "The same command tries again."
        ) from error


def _stage(parent: MlflowRun, summary: FolderSummary, folder: str) -> MlflowRun:
    return MlflowRun(parent.client, parent.experiment_id, f"{summary.id}/{folder}", folder, parent)
