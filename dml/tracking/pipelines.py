"""Shows a pipeline as one tree of MLflow runs: the pipeline, its stages, and their peers."""

import os
from typing import Any

from dml.config import flatten
from dml.errors import TrainingError
from dml.report import markdown
from dml.runs.candidates import best_stage
from dml.runs.folder import RunFolder
from dml.runs.storage import StoragePath
from dml.runs.summary import Delivery, PipelineSummary, Repeats, StageRecord
from dml.tracking import logged_model, pictures, registry, store
from dml.tracking.experiments import callers_choice
from dml.tracking.mlflow_run import PARENT_TAG, MlflowRun, find_run
from dml.tracking.sync import SHIP_TAG, end_time, open_parent


class PipelineSync:
    """Brings MLflow up to date with a pipeline's folder.

    A stage that trains is tracked like any other run, and is only nested under the pipeline here.

    Attributes:
        parent: The MLflow run of the pipeline itself.
    """

    def __init__(self, pipeline: RunFolder, summary: PipelineSummary, uri: str) -> None:
        self._pipeline, self.parent = pipeline, open_parent(pipeline, summary, uri)
        self._sent_statuses: dict[str, str] = {}  # by the folder of the stage

    def sync(self, summary: PipelineSummary) -> None:
        """Sends the stages whose status has changed, the means over seeds, and the status."""
        for record in summary.stages:
            status = summary.status if record.status == "running" else record.status
            if self._sent_statuses.get(record.folder) == status:
                continue
            if record.kind not in ("teach", "train", "distil", "prune"):
                self._send_stage(record, status)
            elif not self._adopt(self._pipeline.stage(record.folder), status):
                continue
            self._sent_statuses[record.folder] = status
        if summary.request:
            # Class names would make invalid keys, and the time may grow, which a param cannot.
            asked = {key: value for key, value in summary.request.items() if key != "time"}
            if "classes" in asked:
                asked["classes"] = str(asked["classes"])
            self.parent.log_params(flatten(asked))
        if summary.repeats:
            self._send_repeats(summary.repeats)
        if summary.status == "finished" or (summary.status == "interrupted" and summary.result):
            self._name_what_to_ship(summary)
        if summary.status != "running":
            pictures.mirror(self.parent, [self._pipeline.report_file, self._pipeline.pipeline_file])
        self.parent.set_status(summary.status, end_time(self._pipeline, summary))

    def _name_what_to_ship(self, summary: PipelineSummary) -> None:
        headline = None
        if summary.result:
            headline = summary.result.headline
            self.parent.set_tag(SHIP_TAG, summary.result.file)
            self.parent.describe(markdown.of_delivery(summary.result))
            self._send_delivery(summary.result, step=len(summary.stages))
        elif stage := best_stage(self._pipeline):
            best = stage.run_summary()
            model = f"{stage.root.name}:{best.best_peer.name}"
            self.parent.set_tag(SHIP_TAG, model)
            self.parent.describe(markdown.of_run(best, model))
            headline = best.best_peer.headline
        if headline:  # each new attempt at a stage makes it a later point
            self.parent.log_results(headline.numbers(), step=len(summary.stages))

    def _send_delivery(self, delivery: Delivery, step: int) -> None:
        """Puts the file, its costs, its scores and its gain where a user looks first."""
        metrics = {"size_bytes": delivery.size_bytes, "latency_ms": delivery.latency_ms}
        for split, scores in delivery.splits().items():
            metrics |= {f"{split}/{name}": value for name, value in scores.items()}
        if delivery.baseline:
            metrics["gain"] = delivery.baseline.gain
        self.parent.log_results(metrics, step)
        self.parent.set_tag("dml.net", getattr(delivery, delivery.shipped).net)
        self.parent.set_tag("dml.target", delivery.target)
        self.parent.set_tag("dml.image_size", "{}x{}".format(*delivery.image_size))
        if delivery.teacher:
            self.parent.set_tag("dml.teachers", delivery.teacher.net)
        if (file := self._pipeline.root / delivery.file).exists():
            self.parent.log_file(file)  # `mirror` would miss a later model of the same size

    def _adopt(self, run: RunFolder, status: str) -> bool:
        """Nests a training stage under the pipeline. Returns False if it is not in MLflow yet."""
        client, experiment = self.parent.client, self.parent.experiment_id
        record = run.summary_file.exists() and find_run(client, experiment, run.summary().id)
        if not record:
            return False
        stage_run = MlflowRun(client, record)
        stage_run.set_tag(PARENT_TAG, self.parent.id)
        if status in ("interrupted", "failed"):  # its own sender may have been killed with it
            members = client.search_runs([experiment], f"tags.`{PARENT_TAG}` = '{stage_run.id}'")
            for mlflow_run in [*(MlflowRun(client, member) for member in members), stage_run]:
                summary = run.summary()  # it may have just been resumed
                if mlflow_run.status == "RUNNING" and summary.status != "running":
                    ending = "failed" if summary.status == "failed" else "interrupted"
                    mlflow_run.set_status(ending, end_time(run, summary))
        return True

    def _send_stage(self, record: StageRecord, status: str) -> None:
        """Sends a stage that does not train: numbers as metrics, the rest as tags, and files."""
        stage_run = self.parent.child(record.folder, record.started)
        values = flatten(record.result)
        numbers = {key: value for key, value in values.items() if type(value) in (int, float)}
        stage_run.log_results({key.replace(".", "/"): value for key, value in numbers.items()})
        for key in values.keys() - numbers.keys():
            stage_run.set_tag(f"dml.{key}", values[key])
        if record.error:
            stage_run.set_tag("dml.error", record.error)
        if status == "finished":
            folder = self._pipeline.stage(record.folder).root
            pictures.mirror(stage_run, [folder / name for name in folder.children()])
        stage_run.set_status(status, record.ended)

    def _send_repeats(self, repeats: Repeats) -> None:
        for mean in [*repeats.peers, repeats.all]:
            metrics = {key: value for key, value in mean if isinstance(value, float)}
            if gain_interval := getattr(mean, "interval", None):
                metrics["gain_low"], metrics["gain_high"] = gain_interval
            prefixed = {f"{mean.name or 'all'}/{name}": value for name, value in metrics.items()}
            self.parent.log_results(prefixed, repeats.count)


def register(
    pipeline: RunFolder, stage: str, uri: str, file: StoragePath, name: str, tags: dict[str, Any]
) -> str:
    """Logs a model under the MLflow run of the stage in the folder `stage`, and registers it.

    It becomes a version of the model `name`, with these `tags`. Returns its `models:/` URI.
    """
    summary, choice = pipeline.summary(), callers_choice(uri)
    try:
        with store.using(uri):
            os.environ.update(choice)
            stage_run = open_parent(pipeline, summary, uri).child(stage)
            source = logged_model.uri_of(stage_run) or logged_model.log(stage_run, file, stage)
            return registry.register(stage_run, source, name, tags)
    except Exception as error:
        raise TrainingError(
            f"Cannot register in MLflow at {store.redact(uri)}: {store.explain(error, uri)}. "
            "The same command tries again."
        ) from error
