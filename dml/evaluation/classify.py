"""Classification metrics, from a few numbers an image, so memory does not grow with classes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

CALIBRATION_BINS = 15


@dataclass(frozen=True)
class Predictions:
    """What a model said about each of n images. Every field is [n]."""

    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    loss: np.ndarray  # negative log-likelihood of the label
    rank: np.ndarray  # of the label, from 0

    @classmethod
    def of(cls, log_probabilities: np.ndarray, labels: np.ndarray) -> "Predictions":
        """From [n, classes] and [n]. Ties go to the earlier class, as in `argmax`."""
        own = np.take_along_axis(log_probabilities, labels[:, None], axis=1)
        earlier = np.arange(log_probabilities.shape[1]) < labels[:, None]
        ahead = (log_probabilities > own) | ((log_probabilities == own) & earlier)
        confidence = np.exp(log_probabilities.max(axis=1))
        return cls(labels, log_probabilities.argmax(axis=1), confidence, -own[:, 0], ahead.sum(1))

    @classmethod
    def join(cls, parts: Sequence["Predictions"]) -> "Predictions":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == self.labels

    def counts(self, classes: int = 0) -> np.ndarray:
        """[3, classes]: the hits, predictions and images of each class."""
        classes = max(classes, self.labels.max() + 1, self.predicted.max() + 1)
        columns = (self.labels[self.correct], self.predicted, self.labels)
        return np.stack([np.bincount(column, minlength=classes) for column in columns])

    def metrics(self) -> dict[str, float]:
        precision, recall = macro_precision_recall(self.counts())
        bins = np.minimum(np.nan_to_num(self.confidence) * CALIBRATION_BINS, CALIBRATION_BINS - 1)
        gaps = np.bincount(bins.astype(int), weights=self.correct - self.confidence)
        return {
            "accuracy": float(self.correct.mean()),
            "loss": float(self.loss.mean(dtype=np.float64)),
            "top5_accuracy": float((self.rank < 5).mean()),
            "precision": precision,
            "recall": recall,
            "calibration_error": float(np.abs(gaps).sum() / len(self.labels)),
        }

    def per_class(self, classes: Sequence[str]) -> list[dict[str, Any]]:
        """A precision or recall with nothing to divide by is None."""
        return [
            {
                "class": name,
                "images": images,
                "precision": hits / predictions if predictions else None,
                "recall": hits / images if images else None,
            }
            for name, (hits, predictions, images) in zip(
                classes, self.counts(len(classes)).T.tolist(), strict=True
            )
        ]


def macro_precision_recall(counts: np.ndarray) -> tuple[float, float]:
    """Means over the classes that occur or are predicted. A class's 0/0 counts as 0."""
    hits, predictions, images = counts[:, counts.any(axis=0)]
    precision, recall = hits / np.maximum(predictions, 1), hits / np.maximum(images, 1)
    return float(precision.mean()), float(recall.mean())
