"""Writes to one MLflow run, as often as needed, without anything arriving twice."""

import hashlib
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dml.runs.storage import StoragePath
from dml.tracking import store

ID_TAG = "dml.id"
PARENT_TAG = "mlflow.parentRunId"
DESCRIPTION_TAG = "mlflow.note.content"
DESCRIBED_TAG = "dml.described"  # a digest of the description that dml wrote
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


def find_run(client: Any, experiment_id: str, dml_id: str) -> Any:
    """Returns MLflow's record of the run that is tagged with `dml_id`, deleted or not, or None."""
    from mlflow.entities import ViewType

    runs = client.search_runs([experiment_id], f"tags.`{ID_TAG}` = '{dml_id}'", ViewType.ALL)
    return min(runs, key=lambda run: run.info.lifecycle_stage == "deleted", default=None)


class MlflowRun:
    """A run in MLflow, which knows what it holds and sends only what is new.

    It is looked up by dml's id before it is created. So a run whose creation was never confirmed
    is not made again, and one that was deleted is restored.

    Args:
        client: An `MlflowClient`.
        experiment_id: The experiment that holds the run.
        dml_id: The id in a folder's summary, followed by `/NAME` for a member or a stage.
        name: The name that MLflow shows.
        started: When it began, in seconds since 1970. The default is now.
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
        started: float | None,
        parent: "MlflowRun | None" = None,
    ) -> None:
        self.client, self.experiment_id, self.name = client, experiment_id, name
        self._dml_id, self._started = dml_id, started
        tags = {ID_TAG: dml_id, "mlflow.source.name": "dml", "mlflow.source.type": "LOCAL"}
        if parent:
            tags[PARENT_TAG] = parent.id
        # A pipeline's process and its sender may both come here.
        with store.lock(f"runs of {dml_id.partition('/')[0]}"):
            run = store.find_or_create(
                lambda: find_run(client, experiment_id, dml_id),
                lambda: client.create_run(experiment_id, _milliseconds(started), tags, name),
            )
        if run.info.lifecycle_stage == "deleted":
            client.restore_run(run.info.run_id)
        self.id: str = run.info.run_id
        self.tags: dict[str, str] = dict(run.data.tags)
        self._status, self._end_time = run.info.status, run.info.end_time
        self._param_names = set(run.data.params)
        self._last_steps = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        if parent:
            self.set_tag(PARENT_TAG, parent.id)  # an earlier parent may be gone for good

    def child(self, name: str, started: float | None = None) -> "MlflowRun":
        """Finds or creates the run `name` that is nested in this one."""
        dml_id, started = f"{self._dml_id}/{name}", started or self._started
        return MlflowRun(self.client, self.experiment_id, dml_id, name, started, self)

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

    def log_results(
        self, metrics: Mapping[str, float], step: int = 0, at: float | None = None
    ) -> None:
        """Sends one point for each metric, at `step` and the time `at`, which by default is now."""
        at = at or time.time()
        self.log_points(Point(name, value, step, at) for name, value in metrics.items())

    def mirror(self, files: Iterable[StoragePath], folder: str | None = None) -> set[str]:
        """Uploads those of `files` that exist, unless the run has them with the same size.

        Returns:
            The names of the artifacts that were there before, if any of `files` exists.
        """
        sizes = {file: file.size() for file in files if file.exists()}  # a folder has no size
        listed = self.client.list_artifacts(self.id, folder) if sizes else []
        present = {entry.path.rpartition("/")[2]: entry.file_size for entry in listed}
        for file, size in sizes.items():
            if file.name not in present or present[file.name] != size:
                self.log_file(file, folder)
        return set(present)

    def log_file(self, file: StoragePath, folder: str | None = None) -> None:
        """Uploads a file as an artifact, at the top of the run's artifacts or into `folder`."""
        with file.local() as path:
            self.client.log_artifact(self.id, str(path), folder)

    def set_tag(self, name: str, value: object) -> None:
        """Sets a tag to the text of `value`, unless it has that text already."""
        if self.tags.get(name) != str(value):
            self.client.set_tag(self.id, name, str(value)[:MAX_TAG_LENGTH])
            self.tags[name] = str(value)

    def describe(self, markdown: str) -> None:
        """Sets the run's description, unless a person has changed the one that dml wrote."""

        def digest(text: str) -> str:
            return hashlib.sha256(text.encode()).hexdigest()[:16]

        present, markdown = self.tags.get(DESCRIPTION_TAG), markdown[:MAX_TAG_LENGTH]
        if not present or digest(present) == self.tags.get(DESCRIBED_TAG):
            self.set_tag(DESCRIPTION_TAG, markdown)
            self.set_tag(DESCRIBED_TAG, digest(markdown))

    def set_status(self, status: str, ended: float | None = None) -> None:
        """Gives the run MLflow's counterpart of a summary's status, and the time of its end."""
        mlflow_status = _MLFLOW_STATUSES[status]
        if mlflow_status == self._status and _milliseconds(ended) in (None, self._end_time):
            return
        if status == "running":
            self.client.update_run(self.id, status=mlflow_status)
        else:
            self.client.set_terminated(self.id, mlflow_status, _milliseconds(ended))
        self._status, self._end_time = mlflow_status, _milliseconds(ended)


def _milliseconds(seconds: float | None) -> int | None:
    return int(seconds * 1000) if seconds else None


def _valid_name(name: str) -> str:
    """Replaces the characters that MLflow refuses in the name of a param or a metric."""
    return re.sub(r"[^\w./ -]", "_", name)


def _batched(entries: list[Any], size: int) -> Iterable[list[Any]]:
    return (entries[start : start + size] for start in range(0, len(entries), size))
