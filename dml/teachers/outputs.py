"""What the outputs of a model from elsewhere mean: which they are, and which classes they score."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dml.config import Teacher
from dml.data import Dataset
from dml.errors import InputError

logger = logging.getLogger(__name__)

SCORE_NAMES = ("logits", "probabilities", "scores")
EMBEDDING_NAMES = ("embedding", "embeddings", "features", "pooler_output")


def find_outputs(outputs: Mapping[Any, Any]) -> tuple[Any, Any]:
    """Returns the scores and the embedding among named outputs. Either stands in for the other.

    Raises:
        ValueError: There are several outputs, and their names do not say which is which.
    """
    by_name = {str(name).lower(): output for name, output in outputs.items()}
    scores, embeddings = (
        [by_name[name] for name in names if name in by_name]
        for names in (SCORE_NAMES, EMBEDDING_NAMES)
    )
    if not scores and not embeddings and len(outputs) != 1:
        raise ValueError(
            f"none of its outputs {list(outputs)} is called logits, probabilities or embedding"
        )
    return [*scores, *embeddings, *by_name.values()][0], [*embeddings, *scores, *by_name.values()][
        0
    ]


def class_names(teacher: Teacher, output_count: int, dataset: Dataset) -> list[str]:
    """Returns the name of each of a teacher's scores."""
    classes = list(teacher.classes or dataset.classes)
    if len(classes) != output_count:
        raise InputError(
            f"The teacher {teacher.path} has {output_count} outputs, for {len(classes)} classes. "
            "In the recipe, give its block 'classes', with one name for each output, or "
            "'outputs: embedding' to fit a head to them."
        )
    if not teacher.classes:
        logger.info(
            f"{teacher.name} has no class names, so its outputs are taken in the data's order."
        )
    return classes


def class_columns(teacher_classes: Sequence[str], classes: Sequence[str]) -> list[int] | None:
    """Returns the teacher's output for each of the data's classes, or None if it lacks any."""
    columns = {name: column for column, name in enumerate(teacher_classes)}
    return [columns[name] for name in classes] if set(classes) <= set(columns) else None


def are_probabilities(teacher: Teacher, scores: np.ndarray) -> bool:
    """Tells from scores [images, classes], and refuses a block that says otherwise."""
    sums_to_one = bool((scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-2))
    if teacher.outputs and sums_to_one != (teacher.outputs == "probabilities"):
        finding = "add up to 1" if sums_to_one else "do not add up to 1"
        raise InputError(
            f"The outputs of {teacher.path} are not {teacher.outputs}: they {finding}. "
            "Correct or remove its key 'outputs'."
        )
    return sums_to_one


def is_embedding(teacher: Teacher, output_count: int, dataset: Dataset) -> bool:
    """Returns whether a file's scores are no scores of known classes, and so need a head."""
    if teacher.outputs or teacher.classes:
        return teacher.outputs == "embedding"
    return output_count != len(dataset.classes)
