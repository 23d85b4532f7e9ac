"""Make MLflow show what a run folder holds: a parent run, and a child for each member.

The folder is the record and MLflow is a view of it, so whatever an outage held back can be sent
at any later time, by the same code.
"""

from typing import Any

from dml.config import flatten
from dml.runs.folder import RunFolder
from dml.runs.summary import PeerSummary, Scores, Summary
from dml.tracking import logged_model, store
from dml.tracking.mlflow_run import MlflowRun, experiment

# Of the config, these say nothing about a single member.
_PARENT_ONLY = ("peers", "optimizer", "baseline", "checkpoint_every", "keep_checkpoints")
_TOGETHER_ONLY = ("mutual", "teachers", "distill")


class MlflowSync:
    """After a failed call, make a new one: only the server knows how far that call got."""

    def __init__(self, run: RunFolder, summary: Summary, uri: str) -> None:
        self._run = run
        client = store.connect(uri)
        experiment_id = experiment(client, uri)
        self.parent = MlflowRun(client, experiment_id, summary.id, run.root.name)
        self._children = {
            name: MlflowRun(client, experiment_id, f"{summary.id}/{name}", name, self.parent)
            for name in (member.name for member in summary.members)
        }
        self._describe(summary)

    def sync(self, summary: Summary) -> None:
        records = self._run.history()
        for member, tracked in [(None, self.parent), *self._children.items()]:
            tracked.log_points(
                (name, value, record["step"], record["time"])
                for record in records
                if record["member"] == member
                for name, value in record["metrics"].items()
            )
        self.parent.set_tag("dml.resumed_from", summary.resumed_from)
        if summary.status != "running":
            self._conclude(summary)
        for tracked in [*self._children.values(), self.parent]:
            tracked.set_status(summary.status)

    def _describe(self, summary: Summary) -> None:
        config = self._run.config().model_dump(mode="json")
        config |= {"tensorboard": None}  # it may change on resuming, and a param may not
        config |= {} if config["teachers"] else {"distill": None}
        sizes = {f"images.{split}": count for split, count in summary.images.items()}
        sizes["classes"] = len(summary.classes)
        nets = ",".join(peer.net for peer in summary.peers)
        self.parent.log_params({"nets": nets} | flatten(config) | sizes)
        self.parent.set_tag("dml.folder", self._run)
        self.parent.log_file(self._run.config_file)
        everyone: list[Scores] = [*summary.peers, *summary.teachers]
        columns = {"name", "net", "parameters"}
        self._log_table("parameters", [entry.model_dump(include=columns) for entry in everyone])

        shared = {key: value for key, value in config.items() if key not in _PARENT_ONLY}
        for peer, block in zip(summary.peers, config["peers"], strict=True):
            optimizer = config["optimizer"] | block["optimizer"]
            own = shared | {
                "peer": block | {"optimizer": None, "distill": None},
                "optimizer": optimizer,
            }
            if block["distill"] is not None:
                own["distill"] = block["distill"]
            own |= {"net": peer.net, "parameters": peer.parameters}
            self._children[peer.name].log_params(flatten(own) | {"role": "peer"})
            if twin := peer.baseline:
                alone = flatten(own | dict.fromkeys(_TOGETHER_ONLY))
                self._children[twin.name].log_params(alone | {"role": "baseline"})

    def _conclude(self, summary: Summary) -> None:
        state = f"{summary.status} at step {summary.steps}"
        if self.parent.tags.get("dml.sent") == state:
            return
        for checkpoint in self._run.checkpoint_names()[-1:]:
            for name, child in self._children.items():
                for file in (f"{name}.npz", "checkpoint.json"):
                    child.log_file(self._run.checkpoints / checkpoint / file, "checkpoint")
        if summary.status == "finished":
            self._log_results(summary)
        if summary.error or "dml.error" in self.parent.tags:
            self.parent.set_tag("dml.error", summary.error or "")
        self.parent.client.log_dict(self.parent.id, summary.model_dump(), "summary.json")
        self.parent.set_tag("dml.sent", state)

    def _log_results(self, summary: Summary) -> None:
        step, split = summary.steps, summary.final_split
        rows: list[dict[str, Any]] = []
        comparison = _scores(summary.ensemble, "ensemble/") if summary.ensemble else {}
        for teacher in summary.teachers:
            accuracy = teacher.splits()[split]["accuracy"]
            comparison[f"{teacher.name}/{split}_accuracy"] = accuracy
            rows.append({"name": teacher.name, f"{split}_accuracy": accuracy})
        for member in summary.members:
            name, scores, gain = member.name, _scores(member), {}
            if isinstance(member, PeerSummary):
                if twin := member.baseline:
                    low, high = twin.interval
                    gain = {"gain": twin.gain, "gain_low": low, "gain_high": high}
                scores |= {f"test/{key}": value for key, value in gain.items()}
                scores |= {f"pruning/{key}": value for key, value in member.pruning or ()}
            self._children[name].log_results(scores | {"best_step": member.best_step}, step)
            logged_model.log(self._children[name], self._run.model_file(name), step)
            sheet = self._run.alignment_sheet(name)
            for file in (self._run.model_file(f"{name}.template"), sheet):
                if file.exists():
                    self._children[name].log_file(file)
            row = {f"{split}_accuracy": member.splits()[split]["accuracy"]} | gain
            comparison |= {f"{name}/{key}": value for key, value in row.items()}
            rows.append({"name": name} | row)
        self.parent.log_results(comparison, step)
        self._log_table("comparison", rows)

    def _log_table(self, name: str, rows: list[dict[str, Any]]) -> None:
        """`log_table` appends, so it is called once."""
        if f"{name}.json" not in self.parent.tags.get("mlflow.loggedArtifacts", ""):
            columns = {key: [row.get(key) for row in rows] for row in rows for key in row}
            self.parent.client.log_table(self.parent.id, columns, f"{name}.json")


def _scores(member: Scores, prefix: str = "") -> dict[str, float]:
    """Those of the saved model. `val/` is the curve, so its best point has another name."""
    return {
        f"{prefix}{label}/{name}": value
        for split, label in (("validation", "best_val"), ("test", "test"))
        for name, value in member.splits().get(split, {}).items()
    }
