"""Measure the teachers before anyone learns from them."""

import logging
import math
from typing import Any

from dml.data import Dataset
from dml.data.identities import matchable
from dml.errors import InputError
from dml.teachers import TeacherModel
from dml.training.evaluator import Evaluator
from dml.training.towers import Towers

logger = logging.getLogger(__name__)


def validate_teachers(
    teachers: list[TeacherModel], dataset: Dataset, towers: Towers, batch_size: int
) -> list[dict[str, Any]]:
    """The summary's `teachers`, without their test results."""
    if not teachers:
        return []
    for name, split in dataset.splits().items() if not all(t.classifies for t in teachers) else ():
        if name != "train" and not len(matchable(split.labels, split.template)):
            raise InputError(
                "A teacher that lacks the data's classes is measured by retrieval, and no class "
                f"has two images to match in the {name} split. Make that split larger."
            )
    answers = Evaluator(teachers, towers, batch_size)(dataset.validation)
    chance, entries = 1 / len(dataset.classes), []
    for teacher in teachers:
        scores = answers[teacher.name].metrics()
        said = f"The teacher {teacher.name} gets {scores['accuracy']:.1%} on the validation images"
        if not math.isfinite(scores["loss"]):
            raise InputError(f"The teacher {teacher.name} gives NaN or infinite outputs.")
        if "map" in scores:
            logger.info(f"{said} at rank 1, and {scores['map']:.1%} mAP.")
        elif scores["recall"] >= min(2 * chance, chance + 0.1):
            logger.info(f"{said}.")
        elif teacher.own:
            logger.warning(f"{said}, near chance ({chance:.1%}). It may do its students harm.")
        else:
            raise InputError(
                f"{said}, near chance ({chance:.1%}). "
                "Check the classes, image_size and normalise of its block in the recipe."
            )
        entry = {"name": teacher.name, "net": teacher.net, "parameters": teacher.parameters}
        entries.append(entry | {"validation": scores})
    return entries
