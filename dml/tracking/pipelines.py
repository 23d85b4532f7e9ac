"""Shows a pipeline as one tree of MLflow runs: the pipeline, its stages, and their peers."""

from typing import Any

from dml.config import flatten
from dml.errors import TrainingError
from dml.runs.folder import RunFolder
from dml.runs.storage import StoragePath
from dml.runs.summary import FolderSummary, PipelineSummary, Repeats, SeedGain, StageRecord
from dml.tracking import logged_model, registry, store
from dml.tracking.mlflow_run import PARENT_TAG, MlflowRun, find_run, open_experiment


class PipelineSync:
    """Brings MLflow up to date with a pipeline's folder.

    A stage that trains is tracked like any other run, and is only nested under the pipeline here.

    Attributes:
        parent: The MLflow run of the pipeline itself.
    """

    def __init__(self, pipeline: RunFolder, summary: FolderSummary, uri: str) -> None:
        self._pipeline = pipeline
        client = store.connect(uri)
        self.parent = MlflowRun(
            client, open_experiment(client, uri), summary.id, pipeline.root.name
        )
        self.parent.set_tag("dml.folder", pipeline)
        self._sent_statuses: dict[str, str] = {}  # by the folder of the stage

    def sync(self, summary: PipelineSummary) -> None:
        """Sends the stages whose status has changed, the means over seeds, and the status."""
        for record in summary.stages:
            status = summary.status if record.status == "running" else record.status
            if self._sent_statuses.get(record.folder) == status:
                continue
            if record.kind not in ("train", "distil", "prune"):
                self._send_stage(record, status)
            elif not self._adopt(self._pipeline.stage(record.folder)):
                continue
            self._sent_statuses[record.folder] = status
        if summary.repeats:
            self._send_repeats(summary.repeats)
        self.parent.set_status(summary.status)

    def _adopt(self, run: RunFolder) -> bool:
        """Nests a training stage under the pipeline. Returns False if it is not in MLflow yet."""
        if not run.summary_file.exists():
            return False
        client = self.parent.client
        stage_run = find_run(client, self.parent.experiment_id, run.summary().id)
        if stage_run:
            client.set_tag(stage_run.info.run_id, PARENT_TAG, self.parent.id)
        return bool(stage_run)

    def _send_stage(self, record: StageRecord, status: str) -> None:
        """Sends a stage that does not train: numbers as metrics, the rest as tags, and files."""
        stage_run = self.parent.child(record.folder)
        values = flatten(record.result)
        numbers = {key: value for key, value in values.items() if type(value) in (int, float)}
        stage_run.log_results({key.replace(".", "/"): value for key, value in numbers.items()})
        for key in values.keys() - numbers.keys():
            stage_run.set_tag(f"dml.{key}", values[key])
        if record.error:
            stage_run.set_tag("dml.error", record.error)
        if status == "finished":
            folder = self._pipeline.stage(record.folder).root
            for name in folder.children():
                stage_run.log_file(folder / name)
        stage_run.set_status(status)

    def _send_repeats(self, repeats: Repeats) -> None:
        for mean in [*repeats.peers, repeats.all]:
            metrics = {"accuracy": mean.accuracy}
            if isinstance(mean, SeedGain):
                metrics["gain"] = mean.gain
                if mean.interval:
                    metrics["gain_low"], metrics["gain_high"] = mean.interval
            prefixed = {f"{mean.name or 'all'}/{name}": value for name, value in metrics.items()}
            self.parent.log_results(prefixed, repeats.count)


def register(
    pipeline: RunFolder, stage: str, uri: str, file: StoragePath, name: str, tags: dict[str, Any]
) -> str:
    """Logs a model under the MLflow run of a pipeline's stage, and registers it.

    Args:
        pipeline: The running pipeline.
        stage: The name of the stage's folder.
        uri: The store.
        file: The model.
        name: The registered model that gets a new version.
        tags: The tags of that version.

    Returns:
        The version's `models:/` URI.
    """
    summary = pipeline.summary()
    try:
        with store.using(uri):
            stage_run = PipelineSync(pipeline, summary, uri).parent.child(stage)
            source = logged_model.log(stage_run, file)
            return registry.register(stage_run.client, name, source, stage_run.id, tags)
    except Exception as error:
        raise TrainingError(
            f"Cannot register in MLflow at {store.redact(uri)}: {store.explain(error, uri)}. "
            "The same command tries again."
        ) from error
