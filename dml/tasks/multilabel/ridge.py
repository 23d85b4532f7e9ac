"""The classifier that is fitted to a frozen net's embeddings, where an image has several labels.

It is ridge regression on the labels, which has exact leave-one-out predictions in closed form. They
choose the penalty, and Platt scaling turns each class's into logits. They are also the soft labels
of the training images, on which a head that had seen their labels would be overconfident.
"""

import numpy as np
from scipy.special import expit

from dml.tasks.discriminant import ROWS_AT_ONCE, check_width
from dml.tasks.multilabel.calibration import binary_cross_entropy, smoothed

PENALTIES = np.geomspace(1e-3, 1e2, 11)  # as multiples of the scatter matrix's mean eigenvalue
MAX_TUNING_SCORES = 4 * 10**6  # images times classes


class RidgeHead:
    """Fits the head, which is a `Head`.

    Args:
        embeddings: Those of the training images, [n, d]. They may be mapped from a file.
        labels: Whether each image has each class, [n, classes].
    """

    def __init__(self, embeddings: np.ndarray, labels: np.ndarray) -> None:
        check_width(embeddings)
        self._embeddings, self._labels = embeddings, labels
        self._centre, self._shares = embeddings.mean(axis=0, dtype=np.float64), labels.mean(axis=0)
        scatter, products = 0, 0
        for start in range(0, len(labels), ROWS_AT_ONCE):
            centred = embeddings[start : start + ROWS_AT_ONCE] - self._centre
            scatter += centred.T @ centred
            products += centred.T @ labels[start : start + ROWS_AT_ONCE]
        variances, self._axes = np.linalg.eigh(scatter)
        self._variances, self._products = variances.clip(0), self._axes.T @ products

        count = max(MAX_TUNING_SCORES // max(labels.shape[1], len(variances)), 1)
        sample = np.sort(np.random.default_rng(0).permutation(len(labels))[:count])

        def left_out_scores(penalty: float) -> np.ndarray:
            self._inverse = 1 / (self._variances + penalty * self._variances.mean() + 1e-30)
            return self._scores(embeddings[sample], sample)

        best = min(PENALTIES, key=lambda p: np.square(left_out_scores(p) - labels[sample]).sum())
        self._slopes, self._offsets, self.loss = platt(left_out_scores(best), labels[sample])

    def logits(self, embeddings: np.ndarray, left_out: np.ndarray | None = None) -> np.ndarray:
        return self._slopes * self._scores(embeddings, left_out) + self._offsets

    def kernel_and_bias(self) -> tuple[np.ndarray, np.ndarray]:
        kernel = (self._axes * self._inverse) @ self._products
        bias = self._slopes * (self._shares - self._centre @ kernel) + self._offsets
        return (self._slopes * kernel).astype("f4"), bias.astype("f4")

    def _scores(self, embeddings: np.ndarray, left_out: np.ndarray | None) -> np.ndarray:
        """Returns the regression's values [b, classes], each perhaps without one training image."""
        points = (embeddings - self._centre) @ self._axes
        scores = (points * self._inverse) @ self._products + self._shares
        if left_out is None:
            return scores
        # Without an image, a prediction loses its influence times its own left-out residual.
        own = (self._embeddings[left_out] - self._centre) @ self._axes
        weighted, mean_part = own * self._inverse, 1 / len(self._labels)
        leverage, influence = (np.vecdot(weighted, x) + mean_part for x in (own, points))
        residuals = self._labels[left_out] - weighted @ self._products - self._shares
        return scores - (influence / np.maximum(1 - leverage, 1e-9))[:, None] * residuals


def platt(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns each class's slope and offset from scores [n, classes] to logits, and the loss."""
    from scipy.optimize import minimize  # slow to import

    centre, spread = scores.mean(axis=0), scores.std(axis=0) + 1e-6
    standard, targets, classes = (scores - centre) / spread, smoothed(labels), scores.shape[1]

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        logits = values[:classes] * standard + values[classes:]
        errors = expit(logits) - targets
        gradient = np.concatenate([(errors * standard).mean(axis=0), errors.mean(axis=0)])
        return binary_cross_entropy(logits, targets), gradient

    # A class with one image scores lowest on that very image, which must not turn it upside down.
    bounds = [(0, None)] * classes + [(None, None)] * classes
    best = minimize(loss, np.repeat([1.0, -2.0], classes), jac=True, bounds=bounds)
    slopes = best.x[:classes] / spread
    return slopes, best.x[classes:] - slopes * centre, float(best.fun)
