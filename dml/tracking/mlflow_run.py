"""One MLflow run that can be written again and again without anything arriving twice."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from dml.runs.storage import StoragePath
from dml.tracking import store

ID_TAG = "dml.id"
STATUSES = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}
METRICS_A_CALL = 1000  # MLflow's limits
PARAMS_A_CALL = 100

Point = tuple[str, float, int, float]  # name, value, step, seconds since 1970


def experiment(client: Any, uri: str) -> str:
    """The id of the experiment `dml`, or of $MLFLOW_EXPERIMENT_NAME."""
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


def find(client: Any, experiment_id: str, key: str) -> Any:
    return next(iter(client.search_runs([experiment_id], f"tags.`{ID_TAG}` = '{key}'")), None)


class MlflowRun:
    """Found by our own id, so a run whose creation was never confirmed is not made again."""

    def __init__(
        self,
        client: Any,
        experiment_id: str,
        key: str,
        name: str,
        parent: "MlflowRun | None" = None,
    ) -> None:
        self.client, self.experiment_id, self.name = client, experiment_id, name
        tags = {ID_TAG: key, "mlflow.source.name": "dml", "mlflow.source.type": "LOCAL"}
        tags |= {"mlflow.parentRunId": parent.id} if parent else {}
        with store.lock(
            f"runs of {key.split('/')[0]}"
        ):  # a pipeline's process and its sender may both come here
            run = find(client, experiment_id, key)
            run = run or client.create_run(experiment_id, tags=tags, run_name=name)
        self.id: str = run.info.run_id
        self.tags: dict[str, str] = dict(run.data.tags)
        self._status = run.info.status
        self._params = set(run.data.params)
        self._steps = {
            metric: max(point.step for point in client.get_metric_history(self.id, metric))
            for metric in run.data.metrics
        }

    def log_params(self, params: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        new = {_key(name): str(value)[:6000] for name, value in params.items()}
        entries = [Param(name, value) for name, value in new.items() if name not in self._params]
        for batch in _batched(entries, PARAMS_A_CALL):
            self.client.log_batch(self.id, params=batch)
        self._params |= set(new)

    def log_points(self, points: Iterable[Point]) -> None:
        """Send those that lie beyond the end of their curve. They come in order of step."""
        from mlflow.entities import Metric

        entries = [
            Metric(_key(name), value, int(seconds * 1000), step)
            for name, value, step, seconds in points
            if step > self._steps.get(_key(name), -1)
        ]
        for batch in _batched(entries, METRICS_A_CALL):
            self.client.log_batch(self.id, metrics=batch)
            self._steps |= {metric.key: metric.step for metric in batch}

    def log_results(self, metrics: Mapping[str, float], step: int = 0) -> None:
        self.log_points((name, value, step, time.time()) for name, value in metrics.items())

    def log_file(self, file: StoragePath, folder: str | None = None) -> None:
        with file.local() as path:
            self.client.log_artifact(self.id, str(path), folder)

    def set_tag(self, name: str, value: object) -> None:
        if self.tags.get(name) != str(value):
            self.client.set_tag(self.id, name, str(value)[:5000])
            self.tags[name] = str(value)

    def set_status(self, status: str) -> None:
        """`status` is one of a summary's."""
        if STATUSES[status] == self._status:
            return
        if status == "running":
            self.client.update_run(self.id, status="RUNNING")
        else:
            self.client.set_terminated(self.id, STATUSES[status])
        self._status = STATUSES[status]


def _key(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)


def _batched(entries: list[Any], size: int) -> Iterable[list[Any]]:
    return (entries[start : start + size] for start in range(0, len(entries), size))
