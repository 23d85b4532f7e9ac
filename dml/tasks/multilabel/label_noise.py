"""Finds the labels of multi-label data that are missing or should not be there.

A ridge head predicts each image without having seen it. Its logits and the given labels decide how
often a label is missing and how often one is spurious, and Bayes's rule then gives the probability
of each class in spite of what was given.
"""

import numpy as np
from scipy.special import expit

from dml.tasks.base import Guess
from dml.tasks.label_noise import MAX_FITTED_SCORES, MIN_WRONG
from dml.tasks.multilabel.ridge import RidgeHead


class FlipModel:
    """A `LabelModel` in which each label may have been flipped.

    Args:
        features: Those of the labelled images, [n, d].
        labels: Whether each was given each class, [n, classes].
    """

    def __init__(self, features: np.ndarray, labels: np.ndarray) -> None:
        from scipy.optimize import minimize  # slow to import

        self._labels, self._head = labels, RidgeHead(features, labels)
        self._logits = self._head.logits(features, np.arange(len(labels)))
        count = max(MAX_FITTED_SCORES // labels.shape[1], 100)
        rows = np.random.default_rng(0).permutation(len(labels))[:count]

        def loss(values: np.ndarray) -> float:
            return -np.log(sum(_joint(self._logits[rows], labels[rows], values))).mean()

        bounds = [(-1, 2), (-3, 3), (-7, -1), (-10, -3)]
        self._values = minimize(loss, (0, 0, -3, -6), bounds=bounds).x

    def likely_wrong(self, least: float = MIN_WRONG) -> list[tuple[int, Guess]]:
        present, absent = _joint(self._logits, self._labels, self._values)
        wrong = np.where(self._labels, absent, present) / (present + absent)
        is_flipped = (wrong >= least) & (self._labels.sum(axis=0) > 1)
        corrected, confidence = self._labels ^ is_flipped, (wrong * is_flipped).max(axis=1)
        rows = np.flatnonzero(confidence)
        rows = rows[np.argsort(-confidence[rows], kind="stable")].tolist()
        return [
            (r, Guess(np.flatnonzero(corrected[r]), confidence[r], confidence[r])) for r in rows
        ]

    def guess(self, features: np.ndarray) -> Guess:
        """The confidence is that in the class about which the model is least sure."""
        logits = self._head.logits(features[None])[0]
        return Guess(np.flatnonzero(logits > 0), expit(np.abs(logits).min()))

    def margins(self, features: np.ndarray) -> np.ndarray:
        return np.abs(2 * expit(self._head.logits(features)) - 1).min(axis=1)


def _joint(
    logits: np.ndarray, labels: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns P(present and the given label) and P(absent and the given label), [b, classes].

    `values` are the logarithm of the logits' factor, their shift, and the log-odds that a label is
    missing and that one is spurious.
    """
    present = expit(np.exp(values[0]) * logits + values[1])
    missing, spurious = expit(values[2:])
    return (
        present * np.where(labels, 1 - missing, missing),
        (1 - present) * np.where(labels, spurious, 1 - spurious),
    )
