"""What peers in training agree on, from their embeddings of the labelled and unlabelled images."""

from collections.abc import Sequence

import numpy as np

from dml.tasks import Task
from dml.teachers.cohort import heads
from dml.teachers.cohort.heads import Heads

# A peer's earlier skill counts for so many validation images, of which a run may have a handful.
PRIOR_IMAGES = 30
MAX_TAUGHT = 6000  # unlabelled images on which the heads teach each other


def cross_validated_skill(
    features: np.ndarray,
    labels: np.ndarray,
    folds: Sequence[tuple[np.ndarray, np.ndarray]],
    task: Task,
) -> float:
    """Returns the skill of unit features that have not been trained on `labels`."""
    if not folds:
        return 1.0
    scores = [heads.from_labels(labels, a, task).head(features)(features[b]) for a, b in folds]
    return heads.skill(np.vstack(scores), np.vstack([labels[held] for _, held in folds]))


def revised_skill(earlier: float, scores: np.ndarray, labels: np.ndarray) -> float:
    """Returns a skill between the earlier one and that of scores for validation images."""
    share = len(labels) / (len(labels) + PRIOR_IMAGES)
    return float(earlier ** (1 - share) * heads.skill(scores, labels) ** share)


def pseudo_labels(
    features: Sequence[np.ndarray], weights: np.ndarray, labels: np.ndarray, task: Task
) -> np.ndarray:
    """Returns soft labels for those images of `features` that follow the ones with `labels`.

    Each peer counts by its weight. Heads are fitted to the labels anew, since a peer's own
    classifier has learned the last pseudo-labels, and would only confirm them.
    """
    unlabelled = np.arange(len(labels), len(features[0]))
    taught = unlabelled[:: len(unlabelled) // MAX_TAUGHT + 1]
    cohort = Heads(features, weights, labels, taught, task)
    head = cohort.mean_head(cohort.together(np.arange(len(labels))))
    return task.soft_labels(head(cohort.features[unlabelled]))
