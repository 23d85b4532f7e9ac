"""What every kind of pipeline stage has in common."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from dml.config import Config
from dml.data import ImageIndex
from dml.data.reading import VERSION
from dml.data.sources.layouts import locate
from dml.launch import Setup
from dml.runs.events import Listener
from dml.runs.folder import RunFolder
from dml.runs.storage import StoragePath
from dml.runs.summary import StageRecord
from dml.system.scratch import scratch_folder
from dml.teachers.sources import cohort
from dml.tracking import registry
from dml.training.teaching.results import ALONE

FILE_KINDS = ("export", "deliver")  # the name of such a stage stands for the file that it wrote


@dataclass
class Context:
    """What a stage may use.

    Attributes:
        done: The records of the stages before it in this pass, by name.
        is_anytime: Whether Ctrl-C delivers the best model so far.
    """

    pipeline: RunFolder
    setup: Setup
    listener: Listener
    done: dict[str, StageRecord] = field(default_factory=dict)
    is_anytime: bool = False

    def model(self, reference: str) -> str:
        """Returns `STAGE`, `STAGE:PEER` or any other MODEL as a path."""
        name, colon, member = reference.partition(":")
        if record := self.done.get(name):
            folder = self.pipeline.stage(record.folder).root
            if record.kind in FILE_KINDS:
                return str(folder / record.result["file"])
            if record.kind == "teach" and member == cohort.MEMBER:
                return str(RunFolder(folder).targets_file)
            if record.kind == "teach" and member == ALONE:
                return str(RunFolder(folder).model_file(ALONE))
            return f"{folder}{colon}{member}"
        return registry.fetch(reference, self.setup.store(self.pipeline), self.pipeline.downloads)

    def trainings(self) -> list[RunFolder]:
        """Returns the runs of the stages before it in this pass."""
        stages = (self.pipeline.stage(record.folder) for record in self.done.values())
        return [stage for stage in stages if stage.summary_file.exists()]

    def with_data_version(self, config: Config) -> Config:
        """Gives a config the `data.version` of the oldest stage so far, so that all split alike."""
        versions = [run.config().data.version for run in self.trainings()]
        oldest = min(filter(None, versions), default=VERSION)
        if config.data.version or oldest == VERSION:
            return config
        data = config.data.model_copy(update={"version": oldest})
        return config.model_copy(update={"data": data})

    def shared_index(self, config: Config) -> ImageIndex | None:
        """Returns the index of an earlier stage that split the same source in the same way.

        A new draw could differ, if the images have changed or a teacher groups them otherwise.
        """

        def splitting(of: Config) -> tuple[object, ...]:
            spec = of.data
            source, test = (
                locate(s, spec.version).source if s else None for s in (spec.source, spec.test)
            )
            test = test or (source if of.has_twins else None)
            rules = (spec.validation, spec.hold_out, spec.group, spec.version or VERSION)
            return source, test, of.split_seed, *rules

        alike = (run for run in self.trainings() if splitting(run.config()) == splitting(config))
        return next(map(ImageIndex.read, alike), None)


@dataclass(frozen=True)
class Work:
    """A stage whose inputs are known.

    Attributes:
        key: Stands for all that its result depends on. An attempt with this key is not repeated.
        run: Does the work in the folder that it is given, and returns the result for the summary.
    """

    key: str
    run: Callable[[StoragePath], dict[str, Any]]


class Stage(Protocol):
    """One step of a pipeline, such as training or exporting a model."""

    def uses(self) -> list[str]:
        """Returns the models that it reads."""

    def check(self, setup: Setup) -> list[str] | None:
        """Refuses what can be known to be wrong beforehand. Returns its members, if it trains."""

    def prepare(self, context: Context, attempts: Sequence[StageRecord]) -> Work:
        """Finds its inputs, after the stages before it. `attempts` are from its earlier passes."""


@dataclass(frozen=True)
class NamedStage:
    """A stage with the name and the kind that its pipeline gives it."""

    name: str
    kind: str
    stage: Stage


@contextlib.contextmanager
def written_locally(folder: StoragePath) -> Iterator[Path]:
    """Gives a scratch folder, whose files go to `folder` afterwards. That one may be in S3."""
    with scratch_folder() as scratch:
        yield scratch
        for file in filter(Path.is_file, scratch.rglob("*")):
            (folder / file.relative_to(scratch).as_posix()).write(file.read_bytes())


def stage_key(kind: str, inputs: Any) -> str:
    """Returns the key of a stage's inputs, given as JSON. Stored pipelines hold these keys."""
    return hashlib.sha256(json.dumps([kind, inputs], sort_keys=True).encode()).hexdigest()[:32]
