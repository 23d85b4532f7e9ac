"""The stages that use a trained model: `evaluate`, `export` and `register`."""

import functools
import json
import operator
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveFloat

from dml import data, logs, teachers
from dml.config import Config
from dml.config.options import Options
from dml.errors import InputError, TrainingError
from dml.evaluation import protocols
from dml.launch import Setup, evaluations
from dml.models.locate import locate, run_of
from dml.pipeline.stage import Context, Work, stage_key
from dml.runs.storage import StoragePath
from dml.runs.summary import StageRecord
from dml.serving import export, formats
from dml.serving.model import Model
from dml.tracking import pipelines, store


def _content(source: str | None) -> str | None:
    return data.digest(source) if source else None


class Evaluate(Options):
    model: str
    data: str
    protocol: str = protocols.CLASSIFY
    options: dict[str, Any] = {}

    def uses(self) -> list[str]:
        return [self.model]

    def check(self, setup: Setup) -> None:
        self._task()

    def prepare(self, context: Context, attempts: Sequence[StageRecord]) -> Work:
        model = context.model(self.model)

        def work(folder: StoragePath) -> dict[str, Any]:
            loaded = Model(locate(model), context.setup.allow_code)
            scores = loaded.evaluate(self.data, protocol=self.protocol, **self.options)
            if self.protocol != protocols.CLASSIFY and (run := run_of(model)):
                evaluations.record(run, model, scores, context.setup.store(context.pipeline))
            return _kept(scores, folder)

        inputs = [teachers.digest(model), self._task()]
        return Work(stage_key("evaluate", inputs), work)

    def _task(self) -> Any:
        """What the result depends on, besides the model. Refuses data that gives none."""
        if not (chosen := protocols.choose(self.protocol, self.options)):
            return _content(self.data)
        with logs.quiet():  # the evaluation itself says it all
            found = chosen.read(self.data)
            chosen.plan(found)
        return [self.protocol, chosen.model_dump(mode="json"), found.digest()]


@dataclass(frozen=True)
class Test:
    """An `evaluate` stage with only a model: on the test split that the stages held out."""

    model: str
    shared: Config

    def uses(self) -> list[str]:
        return [self.model]

    def check(self, setup: Setup) -> None:
        self._dataset()

    def prepare(self, context: Context, attempts: Sequence[StageRecord]) -> Work:
        model = context.model(self.model)

        def work(folder: StoragePath) -> dict[str, Any]:
            loaded = Model(locate(model), context.setup.allow_code)
            dataset = self._dataset(**loaded.preprocessing.data_keys())
            test = dataset.splits()["test"]
            if not test.unseen and dataset.classes != loaded.classes:
                raise InputError(f"{loaded.name} has other classes than {dataset.spec.source}.")
            return _kept(loaded.scores(test), folder)

        inputs = [teachers.digest(model), self._dataset().fingerprint]
        return Work(stage_key("evaluate", inputs), work)

    def _dataset(self, **shape: Any) -> data.Dataset:
        spec = self.shared.data.model_copy(update=shape | {"unlabelled": None})
        with logs.quiet():
            return data.prepare(spec, self.shared.split_seed, True)


def _kept(scores: dict[str, Any], folder: StoragePath) -> dict[str, Any]:
    """Writes all of them, and returns those that fit in a summary."""
    (folder / "evaluation.json").write(json.dumps(scores, indent=2).encode())
    return {k: value for k, value in scores.items() if k not in ("per_class", "cmc", "roc")}


class Export(export.Export):
    def uses(self) -> list[str]:
        return [self.model]

    def check(self, setup: Setup) -> None:
        _content(self.data)

    def prepare(self, context: Context, attempts: Sequence[StageRecord]) -> Work:
        job = self.model_copy(update={"model": context.model(self.model)})
        name = "model" + formats.FORMATS[self.format].SUFFIX

        def work(folder: StoragePath) -> dict[str, Any]:
            with tempfile.TemporaryDirectory() as scratch:
                result = export.export(job, Path(scratch, name), context.setup.allow_code)
                for file in filter(Path.is_file, Path(scratch).rglob("*")):
                    parts = file.relative_to(scratch).parts
                    functools.reduce(operator.truediv, parts, folder).write(file.read_bytes())
            source = context.done.get(self.model.partition(":")[0])
            stage = source.folder if source else None
            return result | {"file": name, "path": str(folder / name), "stage": stage}

        inputs = [teachers.digest(job.model), self.format, self.int8, _content(self.data)]
        if self.native_size:  # only then, so that stages which were stored before keep their keys
            inputs.append("native_size")
        return Work(stage_key("export", inputs), work)


class Gate(Options):
    min_accuracy: float | None = Field(None, gt=0, le=1)  # on validation data, never on test data
    max_latency_ms: PositiveFloat | None = None
    max_size_mb: PositiveFloat | None = None

    def faults(self, accuracy: float | None, latency_ms: float, size_mb: float) -> list[str]:
        faults = []
        if self.min_accuracy and accuracy is None:
            faults.append("it has no validation data, so its accuracy is unknown")
        elif self.min_accuracy and accuracy is not None and accuracy < self.min_accuracy:
            faults.append(
                f"its validation accuracy is {accuracy:.2%}, below {self.min_accuracy:.2%}"
            )
        if self.max_latency_ms and latency_ms > self.max_latency_ms:
            faults.append(f"it takes {latency_ms:.3g} ms, above {self.max_latency_ms:g}")
        if self.max_size_mb and size_mb > self.max_size_mb:
            faults.append(f"it is {size_mb:.3g} MB, above {self.max_size_mb:g}")
        return faults


class Register(Options):
    """Registers the very file that the gate measured."""

    model: str
    name: Annotated[str, Field(pattern=r"^\w[\w -]{0,200}$")]
    gate: Gate = Gate()

    def uses(self) -> list[str]:
        return [self.model]

    def check(self, setup: Setup) -> None:
        if self.model.endswith(":all"):
            raise InputError("To register an ensemble, export it in an earlier stage.")
        if store.choose(setup.tracking_uri) == store.OFF:
            raise InputError("register needs an MLflow store, and tracking is off.")

    def prepare(self, context: Context, attempts: Sequence[StageRecord]) -> Work:
        model, uri = context.model(self.model), context.setup.store(context.pipeline)

        def work(folder: StoragePath) -> dict[str, Any]:
            files = locate(model)
            loaded = Model(files, context.setup.allow_code)
            accuracy = self._accuracy(context, model, loaded.name)
            measured = {
                "accuracy": accuracy,
                "latency_ms": loaded.latency_ms(),
                "size_mb": loaded.bytes / 1e6,
            }
            if faults := self.gate.faults(**measured):  # type: ignore[arg-type]
                raise TrainingError(f"{loaded.name} was not registered: {'; '.join(faults)}.")
            version = pipelines.register(
                context.pipeline, folder.name, uri, files[0], self.name, measured
            )
            return {"model": loaded.name, "registered": version} | measured

        inputs = [teachers.digest(model), self.name, self.gate.model_dump(), store.redact(uri)]
        return Work(stage_key("register", inputs), work)

    def _accuracy(self, context: Context, model: str, member: str) -> float | None:
        record = context.done.get(self.model)
        if record and record.kind == "export":
            return record.result.get("validation", {}).get("accuracy")
        members = run.run_summary().members if (run := run_of(model)) else []
        return next((m.validation["accuracy"] for m in members if m.name == member), None)
