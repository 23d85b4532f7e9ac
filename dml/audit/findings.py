"""Audits a data set: gets a teacher's features of all its images, and runs every check on them."""

import functools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dml import data, tasks, teachers
from dml.audit import similar
from dml.config import Data
from dml.data.batching.pool import Pool
from dml.data.classes import by_label, lacking
from dml.data.groups import Groups
from dml.data.sources.labels import labels_in
from dml.data.subset import join
from dml.errors import format_list
from dml.evaluation.similarity import l2_normalise
from dml.system import logs
from dml.tasks.base import Guess, LabelModel
from dml.teachers.cohort import ridge
from dml.teachers.sources import backbones
from dml.teachers.sources.backbone import LEAST_SIDE

logger = logging.getLogger(__name__)

FORMAT = 1
TO_LABEL = 48
LEAST_DOUBT = 0.01  # the probability of being wrong, down to which further labels are ranked
MAX_FURTHER = 200
IMAGES_AT_ONCE = 256

Label = str | tuple[str, ...]  # a class, or all the labels of an image of multi-label data


@dataclass(frozen=True)
class AuditedImage:
    """One image of a `part` of the source, such as `test`, with its label if it has one."""

    split: data.Split
    index: int
    part: str
    label: Label | None

    @property
    def path(self) -> str:
        return self.split.name(self.index)

    @property
    def size(self) -> tuple[int, int]:
        """Its height and width."""
        height, width = _sizes(self.split)[self.index].tolist()
        return height, width

    def quality(self) -> tuple[int, int]:
        """Ranks copies: by their pixels, and then by their bytes, which compression lowers."""
        stored = self.split.stored(self.index)
        length = stored.stat().st_size if isinstance(stored, Path) else 0
        return math.prod(self.size), len(stored) if isinstance(stored, bytes) else length


_sizes = functools.lru_cache(4)(lambda split: split.images.sizes())


@dataclass(frozen=True)
class Suggestion:
    """An image with the class that the model gives it, and that class's probability."""

    image: AuditedImage
    suggested: Label
    confidence: float
    wrong: float  # the probability that its own label is wrong


@dataclass(frozen=True)
class Audit:
    """All findings. Each list starts with what most deserves a look."""

    source: str
    teacher: str
    labelled: int
    unlabelled: int
    label_issues: list[Suggestion]
    further_down: list[Suggestion]
    duplicates: list[list[AuditedImage]]
    outliers: list[tuple[AuditedImage, float]]
    to_label: list[Suggestion]
    unreadable: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        """Returns what `dml audit --json` prints."""

        def entry(suggestion: Suggestion, **more: object) -> dict[str, Any]:
            guess = {"suggested": suggestion.suggested, "confidence": suggestion.confidence}
            return {"path": suggestion.image.path} | more | guess

        def issue(found: Suggestion) -> dict[str, Any]:
            return entry(found, label=found.image.label, wrong=found.wrong)

        return {
            "format": FORMAT,
            "teacher": self.teacher,
            "suggestions": "model-labelled",
            "images": {"labelled": self.labelled, "unlabelled": self.unlabelled},
            "label_issues": list(map(issue, self.label_issues)),
            "further_down": list(map(issue, self.further_down)),
            "unreadable": [{"path": path, "reason": why} for path, why in self.unreadable.items()],
            "duplicates": [[image.path for image in group] for group in self.duplicates],
            "outliers": [
                {"path": image.path, "label": image.label, "distance": distance}
                for image, distance in self.outliers
            ],
            "to_label": [entry(suggestion) for suggestion in self.to_label],
        }


def audit(
    source: str,
    unlabelled: str | None,
    models: Sequence[str],
    allow_code: bool,
    task: str | None = None,
    pool: Pool | None = None,
) -> Audit:
    """Checks all labelled images of a source, whichever split they are in.

    Args:
        source: Anything that `--data` takes.
        unlabelled: More images, without labels.
        models: Those whose embeddings are the features, if not the default cohort's.
        allow_code: Whether a teacher that would run code may be opened.
        task: `classify` or `multilabel`, or None to go by the labels.
        pool: The workers that run the teacher, if not this process.
    """
    sources = backbones(models)
    with logs.quiet():  # the size that a run would get is of no concern here
        dataset = data.as_stored(source, unlabelled, Data.parse({"task": task}).task)
    labelled = {name: split for name, split in dataset.splits().items() if name in dataset.subsets}
    splits = labelled | ({"unlabelled": dataset.unlabelled} if dataset.unlabelled else {})
    subsets = [split.images for split in splits.values()]
    if untrained := lacking(dataset.train.images.names, dataset.classes):
        logger.warning(f"These classes have no training image: {format_list(untrained)}.")
    unreadable = {name: reason for subset in subsets for name, reason in subset.skipped.items()}
    for name, reason in unreadable.items():
        logger.warning(f"{name} is left out. {reason}")

    by_teacher = []
    for model in sources:
        side = next((side for side in model.sides if side >= LEAST_SIDE), 0)
        work = teachers.TeacherPass(
            model.at_side(side, dataset), dataset, 0, allow_code, False, pool
        )
        by_teacher.append(work.embeddings_of_all(list(splits.values())))
    every = np.arange(len(by_teacher[0]))
    features = np.hstack([ridge.principal(each, every) for each in by_teacher])

    def as_label(labels: list[str]) -> Label:
        return tuple(labels) if dataset.train.is_multilabel else labels[0]

    images = [
        AuditedImage(split, index, part, as_label(labels_in(name)) if name else None)
        for part, split in splits.items()
        for index, name in enumerate(split.images.names.tolist())
    ]
    together = replace(dataset.train, images=join([split.images for split in labelled.values()]))
    count = len(together)
    label_model = tasks.of_data(dataset).label_model(features[:count], together)
    copies = Groups.of(subsets, dataset.preprocessing).copies  # numbers that near-copies share

    def suggestion(row: int, guess: Guess) -> Suggestion:
        label = as_label([dataset.classes[index] for index in guess.labels])
        return Suggestion(images[row], label, float(guess.confidence), float(guess.wrong))

    logger.log(logs.PROGRESS, f"Comparing {len(images):,} images.")
    units = l2_normalise(features)
    groups = [
        sorted((images[row] for row in rows), key=AuditedImage.quality, reverse=True)
        for rows in by_label(copies)
        if len(rows) > 1
    ]
    groups.sort(key=lambda group: (-len({(i.part, i.label) for i in group}), -len(group)))
    outliers = zip(*similar.outliers(units[:count]), strict=True)
    candidates = np.flatnonzero(~np.isin(copies, copies[:count]))  # no copy of these has a label
    to_label = _least_sure(label_model, features, units, candidates)
    issues = dict(label_model.likely_wrong())
    further = [pair for pair in label_model.likely_wrong(LEAST_DOUBT) if pair[0] not in issues]
    return Audit(
        source=dataset.spec.source,
        teacher=", ".join(each.block.path for each in sources),
        labelled=count,
        unlabelled=len(images) - count,
        label_issues=[suggestion(row, guess) for row, guess in issues.items()],
        further_down=[suggestion(row, guess) for row, guess in further[:MAX_FURTHER]],
        unreadable=unreadable,
        duplicates=groups,
        outliers=[(images[row], float(distance)) for row, distance in outliers],
        to_label=[suggestion(row, label_model.guess(features[row])) for row in to_label],
    )


def _least_sure(
    model: LabelModel, features: np.ndarray, units: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Returns those of `rows` that the model is least sure of, and that are unlike each other."""
    if not len(rows):
        return rows
    margins = [
        model.margins(features[part])
        for part in np.split(rows, range(IMAGES_AT_ONCE, len(rows), IMAGES_AT_ONCE))
    ]
    return rows[similar.varied_picks(np.concatenate(margins), units[rows], TO_LABEL)]
