"""Measures the teachers on the validation images, before anyone learns from them."""

import logging
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from dml import logs
from dml.data import Dataset, Split
from dml.data.identities import matchable
from dml.errors import InputError
from dml.evaluation.classify import Predictions
from dml.evaluation.held_out import Matches
from dml.evaluation.similarity import l2_normalise
from dml.runs.summary import Metrics, TeacherSummary
from dml.teachers import StoredTeacher, TeacherModel
from dml.training.evaluator import Evaluator, Scored
from dml.training.towers import Towers

logger = logging.getLogger(__name__)

ROWS_AT_ONCE = 256

AnyTeacher = TeacherModel | StoredTeacher


def validate_teachers(
    teachers: Sequence[AnyTeacher], dataset: Dataset, towers: Towers, batch_size: int
) -> list[TeacherSummary]:
    """Returns each teacher's validation metrics, and refuses one that is plainly misread."""
    if not teachers:
        return []
    if not all(teacher.classifies for teacher in teachers):
        _check_retrieval_is_possible(dataset)
    logger.log(logs.PROGRESS, "Measuring the teachers on the validation images.")
    predictions = score_teachers(teachers, dataset.validation, towers, batch_size)
    summaries = []
    for teacher in teachers:
        metrics = predictions[teacher.name].metrics()
        _announce(teacher, metrics, chance=1 / len(dataset.classes))
        summaries.append(summarise_teacher(teacher, metrics))
    return summaries


def summarise_teacher(teacher: AnyTeacher, validation: Metrics) -> TeacherSummary:
    """Returns a teacher's entry in a summary."""
    return TeacherSummary(
        name=teacher.name,
        net=teacher.net,
        parameters=teacher.parameters,
        validation=validation,
        latency_ms=teacher.latency_ms if isinstance(teacher, StoredTeacher) else None,
    )


def score_teachers(
    teachers: Sequence[AnyTeacher], split: Split, towers: Towers, batch_size: int
) -> dict[str, Scored]:
    """Returns each teacher's predictions for a split, by its name."""
    live = [teacher for teacher in teachers if isinstance(teacher, TeacherModel)]
    scored = Evaluator(live, towers, batch_size)(split) if live else {}
    return scored | {
        t.name: score_stored(t, split) for t in teachers if isinstance(t, StoredTeacher)
    }


def score_stored(teacher: StoredTeacher, split: Split) -> Scored:
    """Scores a teacher's stored outputs for a split, as `Evaluator` scores a model's."""
    batches = np.split(np.arange(len(split)), range(ROWS_AT_ONCE, len(split), ROWS_AT_ONCE))
    if split.unseen or not teacher.classifies:
        embeddings = np.concatenate([teacher.outputs(split, rows).embedding for rows in batches])
        return Matches.of([l2_normalise(embeddings)], split.labels, split.template)
    scores = (log_softmax(teacher.outputs(split, rows).logits, axis=1) for rows in batches)
    labels = (split.labels[rows] for rows in batches)
    return Predictions.join(list(map(Predictions.of, scores, labels)))


def _check_retrieval_is_possible(dataset: Dataset) -> None:
    for name, split in dataset.splits().items():
        if name != "train" and not len(matchable(split.labels, split.template)):
            raise InputError(
                "A teacher that lacks the data's classes is measured by retrieval, and no class "
                f"has two images to match in the {name} split. Make that split larger."
            )


def _announce(teacher: AnyTeacher, metrics: Metrics, chance: float) -> None:
    """A foreign teacher near chance is refused, as its block in the recipe is probably wrong."""
    if not math.isfinite(metrics["loss"]):
        raise InputError(f"The teacher {teacher.name} gives NaN or infinite outputs.")
    score = f"The teacher {teacher.name} gets {metrics['accuracy']:.1%} on the validation images"
    if "map" in metrics:
        logger.info(f"{score} at rank 1, and {metrics['map']:.1%} mAP.")
    elif metrics["recall"] >= min(2 * chance, chance + 0.1):
        logger.info(f"{score}.")
    elif not teacher.may_be_misread:
        logger.warning(f"{score}, near chance ({chance:.1%}). It may do its students harm.")
    else:
        raise InputError(
            f"{score}, near chance ({chance:.1%}). "
            "Check the classes, image_size and normalise of its block in the recipe."
        )
