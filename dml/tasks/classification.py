"""Classification: each image has exactly one of the training classes."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_softmax, softmax

from dml.config.options import Options
from dml.data import Dataset, Split
from dml.data.checks import balance
from dml.errors import InputError
from dml.evaluation import calibration
from dml.evaluation.classify import ClassPredictions, macro_precision_recall
from dml.evaluation.predictions import Predictions
from dml.losses import kl_divergence
from dml.runs.headline import ACCURACY, BALANCED
from dml.system.backend import Model, Tensor, keras, tf
from dml.tasks.base import Head, LabelModel, Task
from dml.tasks.discriminant import DiscriminantHead
from dml.tasks.label_noise import NoisyClassModel

SHARPNESS = 8  # the logit of a typical soft label's best class, above the mean of its classes
UNKNOWN = "unknown"  # the label of an image whose best class is below the threshold


class Classification(Task):
    """The task with a softmax over the classes, whose answer is the most probable one."""

    DEFAULT_LOSS = "softmax"
    ANSWER = {"label": str, "probability": float}
    PREDICTIONS: ClassVar[type[Predictions]] = ClassPredictions
    TITLES = {
        ACCURACY: "accuracy",
        "majority_rate": "majority rate",
        BALANCED: "balanced accuracy",
        "top5_accuracy": "top-5 accuracy",
        "precision": "macro precision",
        "recall": "macro recall",
        "calibration_error": "calibration error",
    }
    TRAINING_METRIC = ACCURACY
    INTERVALS = {ACCURACY: "interval", BALANCED: "balanced_interval"}

    name: str = "classify"

    def activation(self, **options: Any) -> Model:
        return keras.layers.Softmax(**options)

    def log_probabilities(self, logits: Tensor, ops: Any = np) -> Tensor:
        return log_softmax(logits, axis=1) if ops is np else ops.log_softmax(logits)

    def logits(self, log_probabilities: Tensor, ops: Any = np) -> Tensor:
        return log_probabilities

    def check_loss(self, name: str, options: Options) -> None:
        if name == "sigmoid":
            raise InputError(
                "The sigmoid loss is for multi-label data, and here each image has one class. "
                "Use softmax, or pass --task multilabel."
            )

    def divergence(self, target: Tensor, student: Tensor, weights: Tensor = 1.0) -> Tensor:
        return kl_divergence(target, student, weights)

    def counts(self, logits: Tensor, labels: Tensor) -> Tensor:
        """A mixed image counts for its larger class."""
        predicted, actual = (tf.one_hot(tf.argmax(x, axis=1), x.shape[1]) for x in (logits, labels))
        return tf.stack([tf.reduce_sum(x, axis=0) for x in (predicted * actual, predicted, actual)])

    def training_metrics(self, counts: np.ndarray) -> dict[str, float]:
        hits, _, images = counts.sum(axis=1)
        return {ACCURACY: float(hits / images), "precision": macro_precision_recall(counts)[0]}

    def fit_head(self, embeddings: np.ndarray, split: Split, balanced: bool) -> Head:
        return DiscriminantHead(embeddings, split.labels, balanced)

    def soft_labels(self, scores: np.ndarray) -> np.ndarray:
        centred = scores - scores.mean(axis=1, keepdims=True)
        return softmax(SHARPNESS * centred / (np.median(centred.max(axis=1)) + 1e-9), axis=1)

    def surest(self, labels: np.ndarray, share: float) -> np.ndarray:
        """Each class keeps that share of its rows, so that the hard classes are not left out."""
        best, is_kept = labels.argmax(axis=1), np.zeros(len(labels), bool)
        for label in np.unique(best):
            own = labels[best == label, label]
            is_kept[best == label] = own >= np.quantile(own, 1 - share)
        return is_kept

    def row_weights(self, labels: np.ndarray) -> np.ndarray:
        """Classes count equally. Else the large ones grow in each round of self-training."""
        weights = labels @ (1 / np.maximum(labels.sum(axis=0), 1))
        return weights / weights.mean()

    def fit_scaling(
        self, scores: np.ndarray, labels: np.ndarray, balanced: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        slope, classes = float(SHARPNESS), labels.shape[1]
        if len(scores):
            slope /= np.median(scores.max(axis=1) - scores.mean(axis=1)) + 1e-9
            slope /= calibration.fit_temperature(slope * scores, labels.argmax(axis=1), balanced)
        return np.full(classes, slope), np.zeros(classes)

    def label_model(self, features: np.ndarray, split: Split) -> LabelModel:
        return NoisyClassModel(features, split.labels)

    def selection_metric(self, balanced: bool) -> str:
        return BALANCED if balanced else ACCURACY

    def headline_metric(self, dataset: Dataset, selected_by: str) -> str:
        """It is balanced if that chose the models, or if only the test images are imbalanced.

        A run on imbalanced data that was told not to balance goes by the accuracy.
        """
        is_even = not balance.has_rare_classes(dataset.subsets, dataset.drew_test)
        return BALANCED if is_even and self.is_imbalanced(dataset) else selected_by

    def is_imbalanced(self, dataset: Dataset) -> bool:
        has_skewed_test = bool(dataset.test and balance.is_skewed(dataset.test.labels))
        return has_skewed_test or balance.has_rare_classes(dataset.subsets, dataset.drew_test)

    def columns(self, imbalanced: bool) -> list[str]:
        return [ACCURACY, BALANCED] if imbalanced else [ACCURACY]

    def predictions(self, outputs: np.ndarray, split: Split, rows: slice) -> Predictions:
        return ClassPredictions.of(outputs, split.labels[rows], split.groups[rows])

    def calibration_images(self, validation: Split, classes: int) -> Split:
        return validation.sample(max(calibration.MAX_SCORES // classes, 1))

    def calibrate(self, outputs: np.ndarray, split: Split, selected_by: str) -> dict[str, Any]:
        balanced = selected_by == BALANCED
        return {"temperature": calibration.fit_temperature(outputs, split.labels, balanced)}

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        return np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None]

    def answer(
        self, probabilities: np.ndarray, classes: Sequence[str], threshold: float | None
    ) -> dict[str, Any]:
        best = int(probabilities.argmax())
        is_unsure = threshold and probabilities[best] < threshold
        label = UNKNOWN if is_unsure else classes[best]
        return {"label": label, "probability": float(probabilities[best])}
