"""Measures the teachers on the validation images, before anyone learns from them."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dml.data import Dataset, Split
from dml.data.identities import matchable
from dml.errors import InputError
from dml.evaluation.held_out import Matches
from dml.evaluation.predictions import Predictions
from dml.evaluation.similarity import l2_normalise
from dml.plan import Plan
from dml.runs.headline import ACCURACY, MAP
from dml.runs.summary import TeacherSummary
from dml.system import logs
from dml.tasks import Matching
from dml.teachers import StoredTeacher, TeacherModel
from dml.training.validation.evaluator import Evaluator

logger = logging.getLogger(__name__)

ROWS_AT_ONCE = 256

AnyTeacher = TeacherModel | StoredTeacher


def validate_teachers(
    teachers: Sequence[AnyTeacher], plan: Plan, evaluator: Evaluator
) -> list[TeacherSummary]:
    """Returns each teacher's entry in the summary, and refuses one that is plainly misread."""
    if not teachers:
        return []
    dataset, summaries = plan.dataset, []
    if not all(teacher.classifies for teacher in teachers):
        _check_retrieval_is_possible(dataset)
    for teacher in teachers:
        description = {key: getattr(teacher, key) for key in ("name", "net", "parameters")}
        is_stored = isinstance(teacher, StoredTeacher)
        # Without validation images, the training images still show a teacher that is misread.
        split = dataset.validation or (
            dataset.train if is_stored else dataset.train.sample(ROWS_AT_ONCE)
        )
        if isinstance(teacher, StoredTeacher):
            predictions = predict_stored(teacher, split)
            summaries.append(summarise_stored(teacher, dataset))
        else:
            logger.log(logs.PROGRESS, f"Measuring the teacher {teacher.name}.")
            predictions = evaluator.of_teacher(teacher, split, dataset.validation)
            metrics = predictions.metrics() if dataset.validation else {}
            summaries.append(TeacherSummary(**description, validation=metrics))
        if dataset.validation or teacher.may_be_misread:
            _announce(teacher, predictions, plan)
    return summaries


def predict_stored(teacher: StoredTeacher, split: Split) -> Predictions:
    """Measures a teacher from its stored outputs: by retrieval, if it lacks the classes."""
    task = teacher.task if teacher.classifies else Matching()
    batches = np.split(np.arange(len(split)), range(ROWS_AT_ONCE, len(split), ROWS_AT_ONCE))
    outputs = (teacher.outputs(split, rows) for rows in batches)
    if task.USES_EMBEDDINGS:
        return task.measure([l2_normalise(np.concatenate([o.embedding for o in outputs]))], split)
    return task.measure((task.log_probabilities(each.logits) for each in outputs), split)


def summarise_stored(teacher: StoredTeacher, dataset: Dataset) -> TeacherSummary:
    """Returns the entry of a teacher whose outputs are stored, with its scores on both splits."""
    keys = ("name", "net", "parameters", "latency_ms", "latency_range_ms")
    entry = {key: getattr(teacher, key) for key in keys}
    if validation := dataset.validation:
        if teacher.classifies:
            task = teacher.task.completed(lambda: predict_stored(teacher, validation))
            teacher = replace(teacher, task=task)
        entry["validation"] = predict_stored(teacher, validation).metrics()
    if teacher.test and dataset.test:
        entry["test"] = predict_stored(teacher, teacher.test).metrics()
        entry["test_images"] = len(teacher.test) if len(teacher.test) < len(dataset.test) else None
    return TeacherSummary(**entry)


def _check_retrieval_is_possible(dataset: Dataset) -> None:
    for name, split in dataset.splits().items():
        if name != "train" and not len(matchable(split.labels, split.template)):
            raise InputError(
                "A teacher that lacks the data's classes is measured by retrieval, and no class "
                f"has two images to match in the {name} split. Make that split larger."
            )


def _announce(teacher: AnyTeacher, predictions: Predictions, plan: Plan) -> None:
    """A foreign teacher near chance is refused, as its block in the recipe is probably wrong."""
    metrics, task = predictions.metrics(), plan.task
    if not math.isfinite(metrics["loss"]):
        raise InputError(f"The teacher {teacher.name} gives NaN or infinite outputs.")
    images = "validation" if plan.dataset.validation else "training"
    score = f"The teacher {teacher.name} gets {{:.1%}} on the {images} images"
    if isinstance(predictions, Matches):
        logger.info(f"{score.format(metrics[ACCURACY])} at rank 1, and {metrics[MAP]:.1%} mAP.")
        return
    score = score.format(metrics[plan.selected_by])
    if plan.selected_by != ACCURACY:
        score += f", in {task.TITLES[plan.selected_by]}"
    fair_metric = task.selection_metric(balanced=True)  # which a constant answer cannot win
    chance = predictions.chance(fair_metric)
    known_share = len(teacher.known_classes or plan.dataset.classes) / len(plan.dataset.classes)
    if metrics[fair_metric] >= min(2 * chance, chance + 0.1 * known_share):
        logger.info(f"{score}.")
    elif not teacher.may_be_misread:
        logger.warning(f"{score}, near chance ({chance:.1%}). It may do its students harm.")
    else:
        raise InputError(
            f"{score}, near chance ({chance:.1%}). "
            "Check the classes, their order, image_size and normalise in its block in the recipe."
        )
