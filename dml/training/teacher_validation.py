"""Measures the teachers on the validation images, before anyone learns from them."""

import logging
import math

from dml import logs
from dml.data import Dataset
from dml.data.identities import matchable
from dml.errors import InputError
from dml.runs.summary import Metrics, TeacherSummary
from dml.teachers import TeacherModel
from dml.training.evaluator import Evaluator
from dml.training.towers import Towers

logger = logging.getLogger(__name__)


def validate_teachers(
    teachers: list[TeacherModel], dataset: Dataset, towers: Towers, batch_size: int
) -> list[TeacherSummary]:
    """Returns each teacher's validation metrics, and refuses one that is plainly misread."""
    if not teachers:
        return []
    if not all(teacher.classifies for teacher in teachers):
        _check_retrieval_is_possible(dataset)
    logger.log(logs.PROGRESS, "Measuring the teachers on the validation images.")
    predictions = Evaluator(teachers, towers, batch_size)(dataset.validation)
    summaries = []
    for teacher in teachers:
        metrics = predictions[teacher.name].metrics()
        _announce(teacher, metrics, chance=1 / len(dataset.classes))
        summaries.append(
            TeacherSummary(
                name=teacher.name,
                net=teacher.net,
                parameters=teacher.parameters,
                validation=metrics,
            )
        )
    return summaries


def _check_retrieval_is_possible(dataset: Dataset) -> None:
    for name, split in dataset.splits().items():
        if name != "train" and not len(matchable(split.labels, split.template)):
            raise InputError(
                "A teacher that lacks the data's classes is measured by retrieval, and no class "
                f"has two images to match in the {name} split. Make that split larger."
            )


def _announce(teacher: TeacherModel, metrics: Metrics, chance: float) -> None:
    """A foreign teacher near chance is refused, as its block in the recipe is probably wrong."""
    if not math.isfinite(metrics["loss"]):
        raise InputError(f"The teacher {teacher.name} gives NaN or infinite outputs.")
    score = f"The teacher {teacher.name} gets {metrics['accuracy']:.1%} on the validation images"
    if "map" in metrics:
        logger.info(f"{score} at rank 1, and {metrics['map']:.1%} mAP.")
    elif metrics["recall"] >= min(2 * chance, chance + 0.1):
        logger.info(f"{score}.")
    elif teacher.from_dml:
        logger.warning(f"{score}, near chance ({chance:.1%}). It may do its students harm.")
    else:
        raise InputError(
            f"{score}, near chance ({chance:.1%}). "
            "Check the classes, image_size and normalise of its block in the recipe."
        )
