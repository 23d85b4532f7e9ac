"""Makes MLflow show what a run folder holds: a parent run, and a child run for each member.

The folder is the record and MLflow is a view of it, so whatever an outage held back can be sent
at any later time, by the same code.
"""

from typing import Any

from dml.config import flatten
from dml.runs.folder import RunFolder
from dml.runs.summary import MemberSummary, PeerSummary, Scores, Summary, TeacherSummary
from dml.tracking import logged_model, store
from dml.tracking.mlflow_run import MlflowRun, Point, open_experiment

# These keys of the config say nothing about a single member.
_PARENT_ONLY = ("peers", "optimizer", "baseline", "checkpoint_every", "keep_checkpoints")
# These say nothing about a twin, which trains alone.
_TOGETHER_ONLY = ("mutual", "teachers", "distill")


class MlflowSync:
    """Brings MLflow up to date with the folder of one run, whose networks have been built.

    After a failed call, make a new instance: only the server knows how far that call got.

    Attributes:
        parent: The MLflow run of the whole cohort.
    """

    def __init__(self, run: RunFolder, summary: Summary, uri: str) -> None:
        self._run = run
        client = store.connect(uri)
        self.parent = MlflowRun(client, open_experiment(client, uri), summary.id, run.root.name)
        self._children = {member.name: self.parent.child(member.name) for member in summary.members}
        config = run.config().model_dump(mode="json")
        config["tensorboard"] = None  # it may change on resuming, and a param may not
        if not config["teachers"]:
            config["distill"] = None
        self._describe_parent(summary, config)
        self._describe_members(summary, config)

    def sync(self, summary: Summary) -> None:
        """Sends the new points of every curve, the status, and the outcome of a run that ended."""
        records = self._run.history()
        for member_name, mlflow_run in [(None, self.parent), *self._children.items()]:
            mlflow_run.log_points(
                Point(metric, value, record["step"], record["time"])
                for record in records
                if record["member"] == member_name
                for metric, value in record["metrics"].items()
            )
        self.parent.set_tag("dml.resumed_from", summary.resumed_from)
        if summary.status != "running":
            self._log_outcome(summary)
        for mlflow_run in [*self._children.values(), self.parent]:
            mlflow_run.set_status(summary.status)

    def _describe_parent(self, summary: Summary, config: dict[str, Any]) -> None:
        """Logs the whole config, the size of the data, and the size of each net."""
        sizes = {f"images.{split}": count for split, count in summary.images.items()}
        sizes["classes"] = len(summary.classes)
        nets = ",".join(peer.net for peer in summary.peers)
        self.parent.log_params({"nets": nets} | flatten(config) | sizes)
        self.parent.set_tag("dml.folder", self._run)
        self.parent.log_file(self._run.config_file)
        models: list[Scores] = [*summary.peers, *summary.teachers]
        columns = {"name", "net", "parameters"}
        self._log_table("parameters", [model.model_dump(include=columns) for model in models])

    def _describe_members(self, summary: Summary, config: dict[str, Any]) -> None:
        """Gives each child the params that apply to its member, so that MLflow can compare them."""
        shared = {key: value for key, value in config.items() if key not in _PARENT_ONLY}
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
            if twin := peer.baseline:
                twin_params = flatten(params | dict.fromkeys(_TOGETHER_ONLY))
                self._children[twin.name].log_params(twin_params | {"role": "baseline"})

    def _log_outcome(self, summary: Summary) -> None:
        """Logs the last checkpoint, the results or the error, and the summary, once an ending."""
        ending = f"{summary.status} at step {summary.steps}"
        if self.parent.tags.get("dml.sent") == ending:
            return
        if checkpoints := self._run.checkpoint_names():
            newest = self._run.checkpoints / checkpoints[-1]
            for name, child in self._children.items():
                child.log_file(newest / f"{name}.npz", "checkpoint")
                child.log_file(newest / "checkpoint.json", "checkpoint")
        if summary.status == "finished":
            for member in summary.members:
                self._log_member(member, summary.steps)
            self._log_comparison(summary)
        if summary.error or "dml.error" in self.parent.tags:
            self.parent.set_tag("dml.error", summary.error or "")
        self.parent.client.log_dict(self.parent.id, summary.model_dump(), "summary.json")
        self.parent.set_tag("dml.sent", ending)

    def _log_member(self, member: MemberSummary, step: int) -> None:
        """Logs the scores and the model of a finished member to its child run."""
        child = self._children[member.name]
        metrics = _final_metrics(member) | {"best_step": member.best_step}
        metrics |= {f"test/{name}": value for name, value in _gain_metrics(member).items()}
        if isinstance(member, PeerSummary) and member.pruning:
            metrics |= {f"pruning/{name}": value for name, value in member.pruning}
        child.log_results(metrics, step)
        logged_model.log(child, self._run.model_file(member.name), step)
        template_net = self._run.model_file(f"{member.name}.template")
        for file in (template_net, self._run.alignment_sheet(member.name)):
            if file.exists():
                child.log_file(file)

    def _log_comparison(self, summary: Summary) -> None:
        """Logs the accuracy of every model to the parent run, as metrics and as a table."""
        split = summary.final_split
        metrics = _final_metrics(summary.ensemble, "ensemble/") if summary.ensemble else {}
        rows: list[dict[str, Any]] = []
        models: list[TeacherSummary | MemberSummary] = [*summary.teachers, *summary.members]
        for model in models:
            row = {f"{split}_accuracy": model.splits()[split]["accuracy"]} | _gain_metrics(model)
            metrics |= {f"{model.name}/{column}": value for column, value in row.items()}
            rows.append({"name": model.name} | row)
        self.parent.log_results(metrics, summary.steps)
        self._log_table("comparison", rows)

    def _log_table(self, name: str, rows: list[dict[str, Any]]) -> None:
        """Logs a table to the parent run, but only once, since MLflow's `log_table` appends."""
        if f"{name}.json" not in self.parent.tags.get("mlflow.loggedArtifacts", ""):
            titles = dict.fromkeys(title for row in rows for title in row)
            columns = {title: [row.get(title) for row in rows] for title in titles}
            self.parent.client.log_table(self.parent.id, columns, f"{name}.json")


def _final_metrics(scores: Scores, prefix: str = "") -> dict[str, float]:
    """Returns a saved model's metrics. `val/` names the curve, so its best point is `best_val/`."""
    return {
        f"{prefix}{label}/{name}": value
        for label, metrics in (("best_val", scores.validation), ("test", scores.test))
        for name, value in metrics.items()
    }


def _gain_metrics(model: Scores) -> dict[str, float]:
    """Returns a peer's gain over its twin, with its interval. Any other model has none."""
    if not isinstance(model, PeerSummary) or not model.baseline:
        return {}
    low, high = model.baseline.interval
    return {"gain": model.baseline.gain, "gain_low": low, "gain_high": high}
