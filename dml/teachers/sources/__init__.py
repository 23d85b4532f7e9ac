"""The registry of the kinds of teacher. A new one is a `TeacherSource` and a line in `SOURCES`."""

from collections.abc import Iterable, Sequence

from dml.config import Teacher
from dml.errors import InputError
from dml.teachers.sources.backbone import DEFAULT_BACKBONE, SECOND_BACKBONE, HubBackbone
from dml.teachers.sources.base import TeacherSource
from dml.teachers.sources.cohort import CohortTargets
from dml.teachers.sources.image_text import ImageTextModel
from dml.teachers.sources.portable import OnnxFile, TfliteFile
from dml.teachers.sources.slim import SlimCheckpoint
from dml.teachers.sources.table import Table
from dml.teachers.sources.tensorflow_file import TensorFlowFile
from dml.teachers.sources.trained import TrainedModel

SOURCES: set[type[TeacherSource]] = {
    CohortTargets,
    HubBackbone,
    ImageTextModel,
    OnnxFile,
    SlimCheckpoint,
    Table,
    TfliteFile,
}


def source_of(block: Teacher) -> TeacherSource:
    """Returns the source of a teacher's block, which is not yet checked and need not exist.

    What no kind recognises is a MODEL, whose file has a card if dml trained it.
    """
    kind = _kind_of(block) or (TrainedModel if TrainedModel.recognises(block) else TensorFlowFile)
    return kind(block)


def pretrained(blocks: Iterable[Teacher]) -> list[TeacherSource]:
    """Returns the teachers that are pretrained. The others' files need not be at hand yet."""
    return [kind(block) for block in blocks if (kind := _kind_of(block)) and kind.is_pretrained]


def resolve(block: Teacher, classes: Sequence[str] = ()) -> TeacherSource:
    """Returns the source of a teacher's block, after `TeacherSource.checked`."""
    return source_of(block).checked(classes)


def backbones(models: Sequence[str]) -> list[TeacherSource]:
    """Returns models whose embeddings are wanted, or the default ones, having downloaded them."""
    named = enumerate(models or [DEFAULT_BACKBONE, SECOND_BACKBONE])
    sources = [resolve(Teacher(path=path, name=f"teacher-{n}", views=1)) for n, path in named]
    for source in sources:
        source.digest()
    return sources


def digest(model: str) -> str:
    """Returns a hash of the content of a MODEL or a hub model."""
    block = Teacher(path=model)
    return (_kind_of(block) or TeacherSource)(block).digest()


def _kind_of(block: Teacher) -> type[TeacherSource] | None:
    """Returns the kind in `SOURCES` that recognises a block, if any. No file is opened."""
    kinds = [kind for kind in SOURCES if kind.recognises(block)]
    if len(kinds) > 1:
        names = " and ".join(sorted(kind.kind for kind in kinds))
        raise InputError(f"The block of the teacher {block.path} describes both {names}.")
    return kinds[0] if kinds else None
