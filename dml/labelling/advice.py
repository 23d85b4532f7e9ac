"""Fits a cohort of heads to the labels so far, quickly enough to follow every batch of answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml.data.splitting.folds import folds_of
from dml.labelling import picking
from dml.tasks import Task
from dml.tasks.multilabel import MultiLabel
from dml.teachers.cohort import heads
from dml.teachers.cohort.ridge import Linear

POOL = 3000  # unlabelled images that the heads learn on, and that the next ones are picked from
MAX_TO_TEACH = 2000  # labels, beyond which unlabelled images add time and little else
MAX_FOLDED = 2000  # labels, on which the peers are weighed


@dataclass(frozen=True)
class Advice:
    """What the cohort makes of some images, which are known by their rows.

    Attributes:
        features: Each backbone's unit features of all the images, [n, d].
        weights: How much each backbone counts.
        labelled: The rows that it has learned from.
        counts: How many of those have each class.
        pool: The rows without a label that it has looked at.
        head: From all features to logits, or None if the labels are too few to tell any apart.
    """

    features: Sequence[np.ndarray]
    weights: np.ndarray
    labelled: np.ndarray
    counts: np.ndarray
    pool: np.ndarray
    task: Task
    head: Linear | None

    @classmethod
    def fit(
        cls,
        features: Sequence[np.ndarray],
        labelled: np.ndarray,
        labels: np.ndarray,
        unlabelled: np.ndarray,
        task: Task,
    ) -> "Advice":
        """Fits the heads to `labels` [labelled, classes]. `unlabelled` rows are in random order."""
        pool, weights = unlabelled[:POOL], np.full(len(features), 1 / len(features))
        counts = labels.sum(axis=0)
        if not labels.size or (labels == labels[0]).all():
            return cls(features, weights, labelled, counts, pool, task, None)
        taught = pool if len(labelled) <= MAX_TO_TEACH else pool[:0]
        own = [each[np.r_[labelled, taught]] for each in features]
        scores, truth = _held_out_scores(own, labels, task)
        if len(truth):
            skills = np.array([heads.skill(each, truth) for each in scores])
            weights = skills / skills.sum()
        rows = np.arange(len(labelled) + len(taught))
        cohort = heads.Heads(own, weights, labels, rows[len(labelled) :], task)
        head = cohort.mean_head(cohort.together(rows[: len(labelled)]))
        scaling = task.fit_scaling(np.tensordot(weights, scores, 1), truth, False)
        return cls(features, weights, labelled, counts, pool, task, head.scaled(*scaling))

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        """Returns those of some images, [len(rows), classes]. It needs a `head`."""
        assert self.head
        logits = self.head(np.hstack([each[rows] for each in self.features]))
        return np.exp(self.task.log_probabilities(logits))

    def weighted(self, rows: np.ndarray) -> np.ndarray:
        """Returns all backbones' features of some images as one vector of unit length each."""
        pairs = zip(self.features, self.weights.tolist(), strict=True)
        return np.hstack([each[rows] * weight**0.5 for each, weight in pairs])

    def picks(self, count: int, may_pick: np.ndarray) -> np.ndarray:
        """Returns the rows to label next, of those that the mask `may_pick` [n] allows."""
        need = np.ones(len(self.pool))
        if self.head and len(self.pool):
            is_multilabel = isinstance(self.task, MultiLabel)
            need = picking.needs(self.probabilities(self.pool), self.counts, is_multilabel)
        unlabelled, labelled = self.weighted(self.pool), self.weighted(self.labelled)
        return self.pool[picking.picks(unlabelled, labelled, need, count, may_pick[self.pool])]


def _held_out_scores(
    features: Sequence[np.ndarray], labels: np.ndarray, task: Task
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each peer's scores [peers, k, classes] in cross-validation, and their labels."""
    rows = np.arange(len(labels))[:: -(-len(labels) // MAX_FOLDED)]
    scores, measured = [np.zeros((len(features), 0, labels.shape[1]))], [rows[:0]]
    for fitted, held in folds_of(labels[rows].argmax(axis=1), rows, 0):
        lesson = heads.from_labels(labels, rows[fitted], task)
        scores.append(np.array([lesson.head(each)(each[rows[held]]) for each in features]))
        measured.append(rows[held])
    return np.concatenate(scores, axis=1), labels[np.concatenate(measured)]
