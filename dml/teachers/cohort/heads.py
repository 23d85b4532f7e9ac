"""Fits the heads of a cohort: on the labels alone, and then together on the unlabelled images.

In each round the peers' weighted mean answer is sharpened and spread over a neighbour graph, and
every head is fitted again to the labels and to those soft labels. That is deep mutual learning
(Zhang et al. 2018) in closed form.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml.tasks import Task
from dml.teachers.cohort import ridge
from dml.teachers.cohort.graph import NeighbourGraph
from dml.teachers.cohort.ridge import Linear

ROUNDS = 2
UNLABELLED_WEIGHT = 0.3  # of an unlabelled image in a fit, against a labelled one
MAX_EXPLAINED = 0.97  # so that a lucky few labels do not silence every other peer


@dataclass(frozen=True)
class Lesson:
    """What a head is fitted to: the labels and soft labels [k, classes] of some weighted rows."""

    rows: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    def head(self, features: np.ndarray, penalty: float = ridge.PENALTY) -> Linear:
        """Returns the head for any features [n, d] of the images."""
        return ridge.fit(features[self.rows], self.targets, self.weights, penalty)

    def head_for(self, features: np.ndarray, are_answers: bool) -> Linear:
        """Returns a peer's head. Answers [n, classes] are only scaled, by how right they prove."""
        if not are_answers:
            return self.head(features)
        own, shares = features[self.rows], self.weights / self.weights.sum()
        centre, mean = shares @ own, shares @ self.targets
        agreeing = shares @ ((own - centre) * (self.targets - mean)).sum(axis=1)
        slope = np.clip(agreeing / (shares @ np.square(own - centre).sum(axis=1) + 1e-9), 0, 1)
        kernel = slope * np.eye(len(mean))
        return Linear(kernel.astype("f4"), (mean - slope * centre).astype("f4"))


class Heads:
    """The peers of a cohort, on images of which the first have labels.

    Args:
        features: Each peer's unit features of all the images, [n, d].
        weights: How much each peer counts. They add up to 1.
        labels: Whether each labelled image has each class, [labelled, classes].
        unlabelled: The rows of the images without labels on which the peers teach each other.
        are_answers: For each peer, whether its features are its answers from the classes' names.

    Attributes:
        features: All peers' features side by side.
    """

    def __init__(
        self,
        features: Sequence[np.ndarray],
        weights: np.ndarray,
        labels: np.ndarray,
        unlabelled: np.ndarray,
        task: Task,
        are_answers: Sequence[bool] = (),
    ) -> None:
        self._are_answers = are_answers or [False] * len(features)
        self.features, self._task = np.hstack(features), task
        ends = np.cumsum([each.shape[1] for each in features])
        self._by_peer, self._weights = np.split(self.features, ends[:-1], axis=1), weights.tolist()
        self._labels, self._unlabelled = labels, unlabelled
        if len(unlabelled):
            self._graph = NeighbourGraph(self.weighted(np.r_[: len(labels), unlabelled]))

    def weighted(self, rows: np.ndarray | slice) -> np.ndarray:
        """Returns the `features` of some images at unit length, with each peer's weight in it."""
        pairs = zip(self._by_peer, self._weights, strict=True)
        return np.hstack([features[rows] * weight**0.5 for features, weight in pairs])

    def mean_head(self, lesson: Lesson, weights: np.ndarray | None = None) -> Linear:
        """Fits each peer's head to a lesson, and returns their weighted mean, on `features`.

        Other `weights` may take the place of the cohort's own.
        """
        shares = self._weights if weights is None else weights.tolist()
        fitted = [
            lesson.head_for(features, are_answers).scaled(np.array(weight), np.array(0))
            for features, are_answers, weight in zip(
                self._by_peer, self._are_answers, shares, strict=True
            )
        ]
        kernels, biases = zip(*fitted, strict=True)
        return Linear(np.vstack(kernels), np.sum(biases, axis=0))

    def together(self, labelled: np.ndarray, rounds: int = ROUNDS) -> Lesson:
        """Returns what the peers agree on, if only the images `labelled` show their labels."""
        lesson = alone = from_labels(self._labels, labelled, self._task)
        nodes = np.r_[labelled, len(self._labels) + np.arange(len(self._unlabelled))]
        for _ in range(rounds if len(self._unlabelled) else 0):
            soft = self._task.soft_labels(self.mean_head(lesson)(self.features[self._unlabelled]))
            soft = self._graph.spread(np.vstack([alone.targets, soft]), nodes)[len(labelled) :]
            lesson = Lesson(
                np.r_[labelled, self._unlabelled],
                np.vstack([alone.targets, soft]),
                np.r_[alone.weights, UNLABELLED_WEIGHT * self._task.row_weights(soft)],
            )
        return lesson


def from_labels(labels: np.ndarray, rows: np.ndarray, task: Task) -> Lesson:
    """Returns the lesson of some rows of `labels` [labelled, classes]."""
    targets = labels[rows].astype(np.float32)
    return Lesson(rows, targets, task.row_weights(targets))


def skill(scores: np.ndarray, labels: np.ndarray) -> float:
    """Returns the variance of held-out labels [n, classes] that scores explain, over the rest.

    That is a signal-to-noise ratio, by which independent estimates are best averaged. Unlike an
    accuracy, it still tells two peers apart on a dozen images.
    """
    scores, wanted = scores - scores.mean(axis=0), labels - labels.mean(axis=0)
    spreads = np.square(scores).sum() * np.square(wanted).sum() + 1e-12
    explained = np.clip(max((scores * wanted).sum(), 0) ** 2 / spreads, 1e-3, MAX_EXPLAINED)
    return float(explained / (1 - explained))
