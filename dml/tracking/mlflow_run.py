"""Writes to one MLflow run, as often as needed, without anything arriving twice."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dml.runs.storage import StoragePath
from dml.tracking import store

ID_TAG = "dml.id"
PARENT_TAG = "mlflow.parentRunId"
_MLFLOW_STATUSES = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}
# These limits are MLflow's.
MAX_METRICS_PER_CALL = 1000
MAX_PARAMS_PER_CALL = 100
MAX_PARAM_LENGTH = 6000
MAX_TAG_LENGTH = 5000


@dataclass(frozen=True)
class Point:
    """One point on the curve of a metric. `timestamp` is in seconds since 1970."""

    metric: str
    value: float
    step: int
    timestamp: float


def open_experiment(client: Any, uri: str) -> str:
    """Returns the id of the experiment $MLFLOW_EXPERIMENT_NAME or `dml`, creating it if need be."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "dml")
    if not client.get_experiment_by_name(name):
        file = store.sqlite_file(uri)
        tags = {"mlflow.experimentKind": "custom_model_development"}  # opens the training view
        try:
            client.create_experiment(name, store.artifact_root(file) if file else None, tags)
        except Exception:
            if not client.get_experiment_by_name(name):  # else another run was quicker
                raise
    return client.get_experiment_by_name(name).experiment_id


def find_run(client: Any, experiment_id: str, dml_id: str) -> Any:
    """Returns MLflow's record of the run that is tagged with `dml_id`, or None."""
    return next(iter(client.search_runs([experiment_id], f"tags.`{ID_TAG}` = '{dml_id}'")), None)


class MlflowRun:
    """A run in MLflow, which knows what it holds and sends only what is new.

    It is looked up by dml's id before it is created. So a run whose creation was never confirmed
    is not made again.

    Args:
        client: An `MlflowClient`.
        experiment_id: The experiment that holds the run.
        dml_id: The id in a folder's summary, followed by `/NAME` for a member or a stage.
        name: The name that MLflow shows.
        parent: The run that it is nested in, if any.

    Attributes:
        id: MLflow's id of the run.
        tags: The tags that it has in the store.
    """

    def __init__(
        self,
        client: Any,
        experiment_id: str,
        dml_id: str,
        name: str,
        parent: "MlflowRun | None" = None,
    ) -> None:
        self.client, self.experiment_id, self.name = client, experiment_id, name
        self._dml_id = dml_id
        tags = {ID_TAG: dml_id, "mlflow.source.name": "dml", "mlflow.source.type": "LOCAL"}
        if parent:
            tags[PARENT_TAG] = parent.id
        # A pipeline's process and its sender may both come here.
        with store.lock(f"runs of {dml_id.partition('/')[0]}"):
            run = find_run(client, experiment_id, dml_id)
            run = run or client.create_run(experiment_id, tags=tags, run_name=name)
        self.id: str = run.info.run_id
        self.tags: dict[str, str] = dict(run.data.tags)
        self._status = run.info.status
        self._param_names = set(run.data.params)
        self._last_steps = {
            metric: max(point.step for point in client.get_metric_history(self.id, metric))
            for metric in run.data.metrics
        }

    def child(self, name: str) -> "MlflowRun":
        """Finds or creates the run `name` that is nested in this one."""
        return MlflowRun(self.client, self.experiment_id, f"{self._dml_id}/{name}", name, self)

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Sends the params that the run does not have yet. MLflow lets none of them change."""
        from mlflow.entities import Param

        texts = {_valid_name(name): str(value)[:MAX_PARAM_LENGTH] for name, value in params.items()}
        unsent = [
            Param(name, text) for name, text in texts.items() if name not in self._param_names
        ]
        for batch in _batched(unsent, MAX_PARAMS_PER_CALL):
            self.client.log_batch(self.id, params=batch)
        self._param_names |= set(texts)

    def log_points(self, points: Iterable[Point]) -> None:
        """Sends the points that lie beyond the end of their curve. Give them in order of step."""
        from mlflow.entities import Metric

        unsent = [
            Metric(_valid_name(point.metric), point.value, int(point.timestamp * 1000), point.step)
            for point in points
            if point.step > self._last_steps.get(_valid_name(point.metric), -1)
        ]
        for batch in _batched(unsent, MAX_METRICS_PER_CALL):
            self.client.log_batch(self.id, metrics=batch)
            self._last_steps |= {metric.key: metric.step for metric in batch}

    def log_results(self, metrics: Mapping[str, float], step: int = 0) -> None:
        """Sends one point for each metric, at `step` and the present time."""
        self.log_points(Point(name, value, step, time.time()) for name, value in metrics.items())

    def log_file(self, file: StoragePath, folder: str | None = None) -> None:
        """Uploads a file as an artifact, at the top of the run's artifacts or into `folder`."""
        with file.local() as path:
            self.client.log_artifact(self.id, str(path), folder)

    def set_tag(self, name: str, value: object) -> None:
        """Sets a tag to the text of `value`, unless it has that text already."""
        if self.tags.get(name) != str(value):
            self.client.set_tag(self.id, name, str(value)[:MAX_TAG_LENGTH])
            self.tags[name] = str(value)

    def set_status(self, status: str) -> None:
        """Gives the run MLflow's counterpart of a summary's status."""
        mlflow_status = _MLFLOW_STATUSES[status]
        if mlflow_status == self._status:
            return
        if status == "running":
            self.client.update_run(self.id, status=mlflow_status)
        else:
            self.client.set_terminated(self.id, mlflow_status)
        self._status = mlflow_status


def _valid_name(name: str) -> str:
    """Replaces the characters that MLflow refuses in the name of a param or a metric."""
    return re.sub(r"[^\w./ -]", "_", name)


def _batched(entries: list[Any], size: int) -> Iterable[list[Any]]:
    return (entries[start : start + size] for start in range(0, len(entries), size))
