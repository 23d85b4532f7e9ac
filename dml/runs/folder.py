"""What lies where in a run folder. docs/runs.md describes the formats."""

import json
from pathlib import Path
from typing import Any

import yaml

from dml.config import Config
from dml.errors import InputError
from dml.runs.storage import StoragePath

FORMAT = 1
EVALUATION_FORMAT = 1
RUNS = "runs"  # in the current folder: new runs, and the default MLflow store

Summary = dict[str, Any]


def default_tracking_uri() -> str:
    """Returns the MLflow store that is used when none is named: a file beside the new runs."""
    return f"sqlite:///{Path(RUNS, 'mlflow.db').absolute()}"


def check_format(stored: dict[str, Any], newest: int, where: object) -> None:
    if stored["format"] > newest:
        raise InputError(
            f"{where} has format {stored['format']}, from a newer dml. Upgrade dml to open it."
        )


class RunFolder:
    def __init__(self, root: StoragePath) -> None:
        self.root = root
        self.config_file = root / "config.yaml"
        self.summary_file = root / "summary.json"
        self.history_file = root / "history.jsonl"
        self.checkpoints = root / "checkpoints"
        self.evaluations = root / "evaluations"

    def __str__(self) -> str:
        return str(self.root)

    def model_file(self, member: str) -> StoragePath:
        return self.root / "models" / f"{member}.keras"

    def checkpoint_names(self) -> list[str]:
        """The checkpoints that were written to the end, oldest first."""
        names = self.checkpoints.children()
        return [name for name in names if (self.checkpoints / name / "checkpoint.json").exists()]

    def summary(self) -> Summary:
        if not self.summary_file.exists():
            raise InputError(f"{self} is not a run folder: it has no summary.json.")
        try:
            summary = json.loads(self.summary_file.read())
            check_format(summary, FORMAT, self)
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{self.summary_file} is damaged, or not from dml.") from error
        return summary

    def evaluation(self, name: str) -> dict[str, Any]:
        """A result of a matching protocol, by the name of its file in `evaluations`."""
        file = self.evaluations / name
        try:
            result = json.loads(file.read())
            check_format(result, EVALUATION_FORMAT, file)
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged, or not from dml.") from error
        return result

    def trainings(self) -> list["RunFolder"]:
        """This run or, of a pipeline, the stages that trained in its last pass."""
        summary = self.summary()
        if "stages" not in summary:
            return [self]
        stages = [RunFolder(self.root / name) for name in summary["current"]]
        return [stage for stage in stages if stage.summary_file.exists()]

    def write_summary(self, summary: Summary) -> None:
        self.summary_file.write(json.dumps(summary, indent=2, allow_nan=False).encode() + b"\n")

    def config(self) -> Config:
        return Config.parse(yaml.safe_load(self.config_file.read()))

    def write_config(self, config: Config) -> None:
        text = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        self.config_file.write(text.encode())

    def history(self) -> list[dict[str, Any]]:
        """Records of `step`, `time`, `member` (None for the cohort) and `metrics`, in order."""
        if not self.history_file.exists():
            return []
        return [json.loads(line) for line in self.history_file.read().splitlines()]
