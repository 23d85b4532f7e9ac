"""Finds labels that the other images speak against, by out-of-fold predictions.

A linear head predicts each image without having seen it. A second head is then fitted without the
images that the first disputed. Its scores and the given labels decide a temperature and a rate of
label noise, and Bayes's rule then gives the probability of each class in spite of the label.
"""

import numpy as np
from scipy.special import expit, logit, softmax

from dml.tasks.base import Guess
from dml.tasks.discriminant import DiscriminantHead

MIN_WRONG = 0.5  # the probability that a label is wrong, from which it is reported
# A few wrong labels can pass for hard images, and a lower fitted rate then hides them.
LEAST_NOISE = 0.03
MAX_FITTED_SCORES = 2 * 10**6  # images times classes
SCORES_AT_ONCE = 10**7


class NoisyClassModel:
    """A `LabelModel` for images of one class each, with out-of-fold scores for its own images.

    Args:
        features: Those of the labelled images, [n, d].
        labels: Their classes, [n]. Each class from 0 to the largest must occur.
    """

    def __init__(self, features: np.ndarray, labels: np.ndarray) -> None:
        self._features, self._labels, self._counts = features, labels, np.bincount(labels)
        self._fit_head(np.ones(len(labels), bool))
        agreed = np.concatenate([self._scores(r).argmax(1) == labels[r] for r in self._chunks()])
        # A class that is mostly disputed is hard and not mislabelled, and the head needs it.
        is_hard = np.bincount(labels, agreed) < np.maximum(self._counts / 3, 2)
        self._fit_head(agreed | is_hard[labels])
        self._scale, self._noise = self._fit_noise()

    def likely_wrong(self, least: float = MIN_WRONG) -> list[tuple[int, Guess]]:
        """The label of an image that is alone in its class is never doubted."""
        found = []
        for rows in self._chunks():
            labels, each = self._labels[rows], np.arange(len(rows))
            posterior = self._joint(self._scores(rows), labels, self._scale, self._noise)
            posterior /= posterior.sum(axis=1, keepdims=True)
            wrong = 1 - posterior[each, labels]
            posterior[each, labels] = -1
            for i in np.flatnonzero((wrong >= least) & (self._counts[labels] > 1)):
                found.append((int(rows[i]), _best(posterior[i])._replace(wrong=float(wrong[i]))))
        return sorted(found, key=lambda issue: -issue[1].wrong)

    def guess(self, features: np.ndarray) -> Guess:
        return _best(self._probabilities(features[None])[0])

    def margins(self, features: np.ndarray) -> np.ndarray:
        return np.diff(np.partition(self._probabilities(features), -2, axis=1)[:, -2:]).ravel()

    def _probabilities(self, features: np.ndarray) -> np.ndarray:
        return softmax(self._scale * self._head.logits(features), axis=1)

    def _fit_head(self, kept: np.ndarray) -> None:
        self._kept, self._places = kept, np.cumsum(kept) - 1
        self._head = DiscriminantHead(self._features[kept], self._labels[kept])

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        """Returns the logits of some images, each from a head that was not fitted to it."""
        logits, kept = self._head.logits(self._features[rows]), self._kept[rows]
        logits[kept] = self._head.logits(self._features[rows[kept]], self._places[rows[kept]])
        return logits

    def _joint(
        self, logits: np.ndarray, labels: np.ndarray, scale: float, noise: float
    ) -> np.ndarray:
        """Returns P(class and given label) [b, classes], if a wrong label is any other alike."""
        is_label = np.arange(logits.shape[1]) == labels[:, None]
        likelihood = np.where(is_label, 1 - noise, noise / (logits.shape[1] - 1))
        return softmax(scale * logits, axis=1) * likelihood

    def _fit_noise(self) -> tuple[float, float]:
        """Returns the factor of the logits and the noise rate that make the labels most likely."""
        from scipy.optimize import minimize  # slow to import

        count = max(MAX_FITTED_SCORES // len(self._counts), 100)
        rows = np.sort(np.random.default_rng(0).permutation(len(self._labels))[:count])
        logits, labels = self._scores(rows), self._labels[rows]

        def loss(values: np.ndarray) -> float:
            joint = self._joint(logits, labels, np.exp(values[0]), expit(values[1]))
            return -np.log(joint.sum(axis=1)).mean()

        bounds = [(-5, 0), (logit(LEAST_NOISE), -0.5)]
        log_scale, log_odds = minimize(loss, (-0.5, -2.5), bounds=bounds).x
        return float(np.exp(log_scale)), float(expit(log_odds))

    def _chunks(self) -> list[np.ndarray]:
        size = int(np.clip(SCORES_AT_ONCE // len(self._counts), 1, 4096))
        return np.split(np.arange(len(self._labels)), range(size, len(self._labels), size))


def _best(probabilities: np.ndarray) -> Guess:
    return Guess(probabilities.argmax(0, keepdims=True), float(probabilities.max()))
