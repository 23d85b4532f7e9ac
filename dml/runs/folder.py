"""What lies where in a run folder, and how it is read. docs/limits.md describes the formats."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from pydantic import ValidationError

from dml.config import Config
from dml.errors import InputError, format_list
from dml.runs import history
from dml.runs.storage import StoragePath, storage_path
from dml.runs.summary import FORMAT, PipelineSummary, Summary

EVALUATION_FORMAT = 1
RUNS = "runs"  # in the current folder: new runs, and the default MLflow store
DATABASES = ("sqlite", "postgresql", "mysql", "mssql")  # the stores that `dml ui` can serve


def default_tracking_uri() -> str:
    """Returns the MLflow store that is used when none is named: a file beside the new runs."""
    return sqlite_uri(Path(RUNS, "mlflow.db"))


def sqlite_uri(file: Path) -> str:
    """Returns the URI of a SQLite store. Characters that are special in a URI are escaped."""
    return "sqlite:///" + re.sub("[%?#]", lambda match: quote(match[0]), str(file.absolute()))


def check_format(stored: dict[str, Any], newest: int, where: object) -> None:
    """Refuses a stored JSON object whose `format` is newer than this release knows."""
    if stored["format"] > newest:
        raise InputError(
            f"{where} has format {stored['format']}, from a newer dml. Upgrade dml to open it."
        )


class DamagedConfig(InputError):
    """A run's `config.yaml` is missing, empty or cut short."""


class RunFolder:
    """The folder of a run or of a pipeline, on a disk or in S3. `str()` gives its address."""

    def __init__(self, root: StoragePath) -> None:
        self.root = root
        self.config_file = root / "config.yaml"
        self.summary_file = root / "summary.json"
        self.history_file = root / "history.jsonl"
        self.index_file = root / "images.npz"
        self.predictions_file = root / "predictions.npz"
        self.targets_file = root / "cohort.targets"  # written by a `teach` stage
        self.pipeline_file = root / "pipeline.yaml"  # written by `dml distil`
        self.report_file = root / "report.html"
        self.checkpoints = root / "checkpoints"
        self.models = root / "models"
        self.evaluations = root / "evaluations"
        self.same_time_twins = root / "same-time"  # their checkpoints, until the run has finished
        self.downloads = root / ".inputs"  # copies of models from MLflow and of unfinished runs

    def __str__(self) -> str:
        return str(self.root)

    def model_file(self, member: str) -> StoragePath:
        return self.models / f"{member}.keras"

    def alignment_sheet(self, member: str) -> StoragePath:
        return self.root / "alignment" / f"{member}.png"

    def same_time_twin(self, name: str) -> "RunFolder":
        """Returns the folder in which a same-time twin trains."""
        return RunFolder(self.same_time_twins / name)

    def stage(self, folder: str) -> "RunFolder":
        """Returns the folder of one stage of this pipeline."""
        return RunFolder(self.root / folder)

    def pipeline_summary(self) -> PipelineSummary | None:
        """Returns that of the pipeline whose stage this folder is, if it is one."""
        parent = RunFolder(storage_path(str(self).rpartition("/")[0] or "/"))
        with suppress(InputError):  # the folder above may hold anything
            summary = parent.summary()
            if isinstance(summary, PipelineSummary):
                is_its = any(record.folder == self.root.name for record in summary.stages)
                return summary if is_its else None
        return None

    def is_stage(self) -> bool:
        """Returns whether the folder is that of a pipeline's stage."""
        return self.pipeline_summary() is not None

    def checkpoint_names(self) -> list[str]:
        """Returns the checkpoints that were written to the end, oldest first."""
        names = self.checkpoints.children()
        return [name for name in names if (self.checkpoints / name / "checkpoint.json").exists()]

    def summary(self) -> Summary | PipelineSummary:
        """Returns the summary of whichever the folder holds, a run or a pipeline."""
        if not self.summary_file.exists():
            raise InputError(f"{self} is not a run folder: it has no summary.json.")
        stored = self._read_json(self.summary_file, FORMAT)
        try:
            return (PipelineSummary if "stages" in stored else Summary).model_validate(stored)
        except ValidationError as error:
            raise InputError(f"{self.summary_file} is damaged, or not from dml.") from error

    def run_summary(self) -> Summary:
        """Returns the summary of a folder that must hold a single run."""
        summary = self.summary()
        if isinstance(summary, PipelineSummary):
            stages = format_list(self.root.children(), 8)
            raise InputError(f"{self} is a pipeline. Name a stage's folder: {stages}.")
        return summary

    def evaluation(self, name: str) -> dict[str, Any]:
        """Returns a result of a matching protocol, by the name of its file in `evaluations`."""
        return self._read_json(self.evaluations / name, EVALUATION_FORMAT)

    def trainings(self) -> list["RunFolder"]:
        """Returns this run or, of a pipeline, the stages that trained in its last pass."""
        summary = self.summary()
        if isinstance(summary, Summary):
            return [self]
        return [stage for stage in map(self.stage, summary.current) if stage.summary_file.exists()]

    def config(self) -> Config:
        """Returns the run's recipe, in which a key that is newer than the run has its old value."""
        try:
            raw = yaml.safe_load(self.config_file.read())
        except (FileNotFoundError, yaml.YAMLError):
            raw = None
        # Every release writes this block last.
        if not isinstance(raw, dict) or "profile" not in (raw.get("tensorboard") or {}):
            raise DamagedConfig(
                f"{self.config_file} is missing, empty or cut short. The command that started the "
                "run, with this folder as --out, writes it again."
            )
        config = Config.parse({"select": "best", "init": "random"} | raw)
        old_values = {
            "resize": config.data.resize or "stretch",
            "background": config.data.background or "white",
            "balance": config.data.balance or False,
            "version": config.data.version or 1,
        }
        return config.model_copy(update={"data": config.data.model_copy(update=old_values)})

    def write_config(self, config: Config) -> None:
        text = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        self.config_file.write(text.encode())

    def history(self) -> list[history.Record]:
        """Returns every record of the run's curves."""
        return [record for record, _ in history.records_from(self.history_file, history.Position())]

    @staticmethod
    def _read_json(file: StoragePath, newest_format: int) -> dict[str, Any]:
        try:
            stored = json.loads(file.read())
            check_format(stored, newest_format, file)
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged, or not from dml.") from error
        return stored
