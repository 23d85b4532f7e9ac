"""The earlier result that a distillation goes on from: that of `--from`, or the folder's own."""

from dataclasses import dataclass, field
from typing import Self

from dml import teachers
from dml.config import Data, Teacher
from dml.data import ImageIndex
from dml.errors import InputError
from dml.inference.locate import absolute, locate
from dml.models import formats
from dml.models.card import Card
from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from dml.runs.summary import PipelineSummary
from dml.teachers import TeacherSource


@dataclass(frozen=True)
class Start:
    """A trained model.

    Attributes:
        model: Its MODEL, which holds in any current folder.
        images: The images that it was trained and tested on, if they are known.
        folder: Its stage's folder, if it is from an earlier pass of this very distillation.
    """

    model: str
    card: Card
    images: ImageIndex | None
    folder: str | None = None

    @classmethod
    def of(cls, model: str, folder: str | None = None) -> Self:
        """Finds a model, and refuses one whose weights cannot be trained on."""
        files = locate(model := absolute(model))
        with files[0].local() as path:
            if len(files) > 1 or formats.of(path) is not formats.keras_file:
                raise InputError(f"--from takes a folder or a .keras file, and {model} is neither.")
            card = formats.card_of(path)
        return cls(model, card, teachers.source_of(Teacher(path=model)).training_images(), folder)


@dataclass(frozen=True)
class Earlier:
    """What a new plan keeps, so that the cached features and the held-out images still hold.

    Attributes:
        start: The model that the student starts from, if any.
        backbones: The blocks that the cohort had, by their paths.
        is_same_folder: Whether it is an earlier pass of this very distillation.
    """

    start: Start | None = None
    backbones: dict[str, Teacher] = field(default_factory=dict)
    is_same_folder: bool = False

    @classmethod
    def of(cls, pipeline: RunFolder | None, from_model: str | None) -> Self:
        """Takes what the folder `pipeline` has delivered, or else the MODEL of `--from`."""
        own = _summary(pipeline)
        if pipeline and own and own.result and own.result.shipped in ("student", "baseline"):
            folder = own.result.model.partition(":")[0]
            return cls(Start.of(f"{pipeline.root / folder}", folder), _backbones(pipeline), True)
        start = Start.of(from_model) if from_model else None
        if backbones := _backbones(pipeline):
            return cls(start, backbones, True)
        return cls(start, _backbones(RunFolder(storage_path(from_model)) if from_model else None))

    def as_before(self, teacher: TeacherSource) -> TeacherSource:
        """Returns a backbone at the image size that it had."""
        block = self.backbones.get(teacher.block.path)
        return teacher.with_keys(image_size=block.image_size) if block else teacher

    def groups(self, teacher: TeacherSource, has_time: bool) -> bool:
        """Returns whether a backbone helps to group the photos. More time must not move a split."""
        block = self.backbones.get(teacher.block.path) if self.is_same_folder else None
        return block.groups is not False if block else has_time

    def data_block(self, asked: Data) -> Data:
        """Keeps showing images whole if the model saw them so. A crop must be found safe again."""
        if asked.resize or not self.start or self.start.card.resize == "crop":
            return asked
        return asked.model_copy(update={"resize": self.start.card.resize})


def _summary(folder: RunFolder | None) -> PipelineSummary | None:
    is_folder = folder and folder.root.children() and folder.summary_file.exists()
    summary = folder.summary() if folder and is_folder else None
    return summary if isinstance(summary, PipelineSummary) else None


def _backbones(folder: RunFolder | None) -> dict[str, Teacher]:
    summary = _summary(folder)
    stages = [each for each in summary.stages if each.kind == "teach"] if summary else []
    runs = (folder.stage(each.folder) for each in stages if folder)
    configs = (run.config() for run in runs if run.config_file.exists())
    return {block.path: block for config in configs for block in config.teachers}
