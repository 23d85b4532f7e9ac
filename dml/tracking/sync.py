"""Makes MLflow show what a run folder holds: a parent run, and a child run for each member.

The folder is the record and MLflow is a view of it, so whatever an outage held back can be sent
at any later time, by the same code.
"""

import json
import time
from itertools import islice
from typing import Any

from dml.config import flatten
from dml.config.schema import LENGTH_KEYS
from dml.evaluation import figures
from dml.inference.locate import locate
from dml.report import markdown
from dml.runs import history
from dml.runs.checkpoint_files import MANIFEST
from dml.runs.folder import RunFolder
from dml.runs.summary import (
    FolderSummary,
    MemberSummary,
    PeerSummary,
    SameTimeSummary,
    Scores,
    Summary,
    TeacherSummary,
)
from dml.tracking import logged_model, pictures, store
from dml.tracking.experiments import open_experiment
from dml.tracking.mlflow_run import MlflowRun, open_run

SENT_TAG = "dml.sent"  # the ending whose outcome a run has
SHIP_TAG = "dml.ship"  # marks the model to ship, and names it on its cohort's or pipeline's run
HISTORY_TAG = "dml.history"  # how much of `history.jsonl` had been sent by then
RECORDS_AT_ONCE = 20_000

# These keys of the config say nothing about a single member.
_PARENT_ONLY = ("peers", "baseline", "baseline_time", "checkpoint_every", "keep_checkpoints")
# These say nothing about a twin, which trains alone.
_TOGETHER_ONLY = ("mutual", "shared_stages", "teachers", "distill")


def open_parent(folder: RunFolder, summary: FolderSummary, uri: str) -> MlflowRun:
    """Finds or creates the MLflow run that stands for the whole of a run or a pipeline."""
    client = store.connect(uri)
    experiment = open_experiment(client, summary.mlflow.run_id if summary.mlflow else None)
    started = summary.started or min(_curve_times(folder, summary), default=None)
    parent = open_run(client, experiment, summary.id, folder.root.name, started)
    parent.set_tag("dml.folder", folder)
    return parent


def end_time(folder: RunFolder, summary: FolderSummary) -> float | None:
    """Returns when a run or a pipeline ended, or None while it is running."""
    if summary.status == "running":
        return None
    return summary.ended or max(_curve_times(folder, summary), default=None)


def _curve_times(folder: RunFolder, summary: FolderSummary) -> list[float]:
    """Returns the times on the curves, which stand in for those that a summary lacks."""
    stages = [folder.stage(record.folder) for record in getattr(summary, "stages", [])]
    return [record["time"] for run in [folder, *stages] for record in run.history()]


class MlflowSync:
    """Brings MLflow up to date with the folder of one run, whose networks have been built.

    After a failed call, make a new instance: only the server knows how far that call got.

    Attributes:
        parent: The MLflow run of the whole cohort.
    """

    def __init__(self, run: RunFolder, summary: Summary, uri: str) -> None:
        self._run, self._is_stage = run, run.is_stage()
        self.parent = open_parent(run, summary, uri)
        self._children = {member.name: self.parent.child(member.name) for member in summary.members}
        config = run.config().model_dump(mode="json")
        # These may change on resuming, and a param may not.
        config["tensorboard"] = config["deterministic"] = None
        if summary.request and "time" in summary.request:  # its steps may yet be revised
            config |= {"steps": None, "time": summary.request["time"]}
        if not config["teachers"]:
            config["distill"] = None
        self._describe_parent(summary, config)
        self._describe_members(summary, config)
        self._position = history.Position()
        # What an earlier sync has sent still counts, if every run that it sent it to is there.
        if all(SENT_TAG in child.tags for child in self._children.values()):
            self._position = history.Position(*json.loads(self.parent.tags.get(HISTORY_TAG, "[]")))

    def sync(self, summary: Summary) -> None:
        """Sends the new points of every curve, the status, and the outcome of a run that ended."""
        self._log_new_points()
        self.parent.set_tag("dml.resumed_from", summary.resumed_from)
        if summary.devices:
            self.parent.set_tag("dml.devices", summary.devices)
        ended = end_time(self._run, summary)
        if summary.status != "running":
            self._log_outcome(summary, ended)
        for mlflow_run in [*self._children.values(), self.parent]:
            mlflow_run.set_status(summary.status, ended)

    def _log_new_points(self) -> None:
        records = history.records_from(self._run.history_file, self._position)
        while chunk := list(islice(records, RECORDS_AT_ONCE)):
            for name, mlflow_run in [(None, self.parent), *self._children.items()]:
                mlflow_run.log_curves(record for record, _ in chunk if record["member"] == name)
            _, self._position = chunk[-1]

    def _describe_parent(self, summary: Summary, config: dict[str, Any]) -> None:
        """Logs the whole config, the size of the data, and the size of each net."""
        sizes = {f"images.{split}": count for split, count in summary.images.items()}
        sizes["classes"] = len(summary.classes)
        nets = ",".join(peer.net for peer in summary.peers)
        self.parent.log_params({"nets": nets} | flatten(config) | sizes)
        if summary.status == "running":  # else it goes with the outcome
            self.parent.mirror([self._run.config_file])
        models: list[Scores] = [*summary.peers, *summary.teachers]
        columns = {"name", "net", "parameters"}
        self._log_table("parameters", [model.model_dump(include=columns) for model in models])

    def _describe_members(self, summary: Summary, config: dict[str, Any]) -> None:
        """Gives each child the params that apply to its member, so that MLflow can compare them."""
        shared = {key: value for key, value in config.items() if key not in _PARENT_ONLY}
        same_time_twins: set[str] = set()
        for peer, block in zip(summary.peers, config["peers"], strict=True):
            params = shared | {
                "peer": block | {"optimizer": None, "distill": None},
                "optimizer": config["optimizer"] | block["optimizer"],
                "net": peer.net,
                "parameters": peer.parameters,
            }
            if block["distill"] is not None:
                params["distill"] = block["distill"]
            self._children[peer.name].log_params(flatten(params) | {"role": "peer"})
            alone = params | dict.fromkeys(_TOGETHER_ONLY)
            if peer.baseline:
                self._children[peer.baseline.name].log_params(flatten(alone) | {"role": "baseline"})
            if (twin := peer.baseline_time) and twin.name not in same_time_twins:
                same_time_twins.add(twin.name)
                alone |= dict.fromkeys(LENGTH_KEYS) | {"role": "baseline_time"}
                self._children[twin.name].log_params(flatten(alone))

    def _log_outcome(self, summary: Summary, ended: float | None) -> None:
        """Logs the last checkpoint, the results or the error, and the run's files."""
        run, ending = self._run, f"{summary.status} at step {summary.steps}"
        checkpoints = run.checkpoint_names()
        for member in summary.members:
            child = self._children[member.name]
            if checkpoints and not isinstance(member, SameTimeSummary):
                newest = run.checkpoints / checkpoints[-1]
                files = [newest / f"{member.name}.npz", newest / MANIFEST]
                if child.tags.get(SENT_TAG) == ending:
                    child.mirror(files, "checkpoint")
                else:  # an earlier checkpoint has the same size
                    for file in filter(lambda file: file.exists(), files):
                        child.log_file(file, "checkpoint")
            if summary.status == "finished":
                self._log_member(member, summary, ended)
            child.set_tag(SENT_TAG, ending)
        if summary.status == "finished":
            self._log_comparison(summary, ended)
            self._log_teaching_peers(summary, ended)
        if summary.error or "dml.error" in self.parent.tags:
            self.parent.set_tag("dml.error", summary.error or "")
        present = pictures.mirror(self.parent, [run.config_file, run.report_file])
        if self.parent.tags.get(SENT_TAG) != ending or run.summary_file.name not in present:
            self.parent.client.log_dict(self.parent.id, summary.model_dump(), run.summary_file.name)
        self._log_evaluations()
        self.parent.set_tag(HISTORY_TAG, json.dumps(self._position))
        self.parent.set_tag(SENT_TAG, ending)

    def _log_member(self, member: MemberSummary, summary: Summary, ended: float | None) -> None:
        """Logs the scores and the model of a finished member to its child run."""
        child = self._children[member.name]
        step = member.steps if isinstance(member, SameTimeSummary) else summary.steps
        metrics = _final_metrics(member) | {"best_step": member.best_step}
        if isinstance(member, PeerSummary) and member.alone:
            metrics |= _final_metrics(member.alone, "alone/")
        metrics |= member.headline.numbers() if member.headline else {}
        metrics |= {f"test/{name}": value for name, value in _gain_metrics(member).items()}
        if isinstance(member, PeerSummary) and member.pruning:
            metrics |= {f"pruning/{name}": value for name, value in member.pruning}
        results = {"metrics": metrics, "step": step, "time": ended or time.time()}
        child.log_curves([results])
        tags = {"dml.cohort": self.parent.name}
        if member is summary.best_peer and not self._is_stage:
            tags[SHIP_TAG] = "true"
            child.set_tag(SHIP_TAG, "true")
        if not logged_model.uri_of(child):
            file = locate(f"{self._run}:{member.name}")[0]
            logged_model.log(child, file, f"{self.parent.name}-{member.name}", tags, results)
        template_net = self._run.model_file(f"{member.name}.template")
        pictures.mirror(child, [template_net, self._run.alignment_sheet(member.name)])

    def _log_teaching_peers(self, summary: Summary, ended: float | None) -> None:
        """Gives each teacher of a `teach` stage a child run, with both of its figures."""
        for teacher in [*summary.teachers, summary.cohort] if summary.cohort else []:
            metrics = _final_metrics(teacher) | _final_metrics(teacher.alone or Scores(), "alone/")
            if teacher is summary.cohort:
                self.parent.log_results({f"cohort/{k}": v for k, v in metrics.items()}, 0, ended)
                continue
            child = self.parent.child(teacher.name)
            child.log_params(
                {"role": "teacher", "net": teacher.net, "parameters": teacher.parameters}
            )
            counts = {"weight": teacher.weight or 0, "images_seen": teacher.images_seen or 0}
            child.log_results(metrics | counts, 0, ended)
            child.set_status(summary.status, ended)

    def _log_evaluations(self) -> None:
        folder = self._run.evaluations
        self.parent.mirror((folder / name for name in folder.children()), folder.name)
        for name in folder.children():
            if name.endswith(".json"):
                result = self._run.evaluation(name)
                self.parent.log_results(figures.numbers(result, name.removesuffix(".json")))

    def _log_comparison(self, summary: Summary, ended: float | None) -> None:
        """Logs the final scores and gains of every model to the parent, as metrics and a table."""
        split = summary.final_split
        metrics = _final_metrics(summary.ensemble, "ensemble/") if summary.ensemble else {}
        rows: list[dict[str, Any]] = []
        models: list[TeacherSummary | MemberSummary] = [*summary.teachers, *summary.members]
        for model in models:
            scores = model.splits().get(split, {})
            row = {f"{split}_{model.metric}": scores[model.metric]} if scores else {}
            row |= _gain_metrics(model)
            row |= {f"{split}_{name}": value for name, value in scores.items()}
            metrics |= {f"{model.name}/{column}": value for column, value in row.items()}
            rows.append({"name": model.name} | row)
        if headline := summary.best_peer.headline:
            metrics |= headline.numbers()
        self.parent.log_results(metrics, summary.steps, ended)
        self._log_table("comparison", rows)
        shipped = None if self._is_stage else summary.best_peer.name
        if shipped:
            self.parent.set_tag(SHIP_TAG, shipped)
        self.parent.describe(markdown.of_run(summary, shipped))

    def _log_table(self, name: str, rows: list[dict[str, Any]]) -> None:
        """Logs a table to the parent run, but only once, since MLflow's `log_table` appends."""
        if f"{name}.json" not in self.parent.tags.get("mlflow.loggedArtifacts", ""):
            titles = dict.fromkeys(title for row in rows for title in row)
            columns = {title: [row.get(title) for row in rows] for title in titles}
            self.parent.client.log_table(self.parent.id, columns, f"{name}.json")


def _final_metrics(scores: Scores, prefix: str = "") -> dict[str, float]:
    """Returns a saved model's metrics. `val/` names the curve, so its best point is `best_val/`."""
    return {
        f"{prefix}{'best_val' if split == 'validation' else split}/{name}": value
        for split, metrics in scores.splits().items()
        for name, value in metrics.items()
    }


def _gain_metrics(model: Scores) -> dict[str, float]:
    """Returns a peer's gains over its twins, with their intervals. Any other model has none."""
    if not isinstance(model, PeerSummary):
        return {}
    metrics: dict[str, float] = {}
    for name, twin in (("gain", model.baseline), ("same_time_gain", model.baseline_time)):
        if twin:
            low, high = twin.interval
            metrics |= {name: twin.gain, f"{name}_low": low, f"{name}_high": high}
    return metrics
