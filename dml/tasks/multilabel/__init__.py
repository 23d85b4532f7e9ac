"""Multi-label classification: an image has any number of the classes, or none.

Each class is a yes-or-no question of its own, with a sigmoid and a threshold.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import log_expit

from dml.config import plugins
from dml.config.options import Options
from dml.data import Split
from dml.errors import InputError
from dml.evaluation.calibration import MAX_SCORES
from dml.evaluation.predictions import Predictions
from dml.runs.headline import ACCURACY, MAP
from dml.system.backend import Model, Tensor, keras, tf
from dml.tasks.base import Head, LabelModel, Task
from dml.tasks.multilabel.calibration import fit_temperature, fit_thresholds
from dml.tasks.multilabel.label_noise import FlipModel
from dml.tasks.multilabel.predictions import MIN_PROBABILITY, LabelPredictions, f1_scores
from dml.tasks.multilabel.ridge import RidgeHead, platt

DEFAULT_THRESHOLD = 0.5  # of a model whose thresholds have not been fitted
SURE_LOGIT = 4.0  # of a score of 1, where no image can be held out to calibrate it
LOSSES = (
    "sigmoid",
    "norm",
    "kl",
    "rkd",
    "embedding",
    "hint",
    "attention",
    "review_kd",
    "distances",
    "codistil",
)


class MultiLabel(Task):
    """The task whose answer is every class with a probability that reaches its threshold.

    Attributes:
        thresholds: That of each class, once they have been fitted on the validation images.
    """

    DEFAULT_LOSS = "sigmoid"
    BALANCE_POWER = 0.5  # an image that is repeated for a rare label repeats its common ones too
    ANSWER = {"labels": list[str], "probabilities": list[float]}
    PREDICTIONS = LabelPredictions
    TITLES = {
        MAP: "mAP",
        "micro_f1": "micro F1",
        "macro_f1": "macro F1",
        "precision": "macro precision",
        "recall": "macro recall",
        ACCURACY: "exact matches",
    }
    TRAINING_METRIC = "micro_f1"
    INTERVALS = {MAP: "interval"}

    name: str = "multilabel"
    thresholds: list[float] | None = None

    def activation(self, **options: Any) -> Model:
        return keras.layers.Activation("sigmoid", **options)

    def log_probabilities(self, logits: Tensor, ops: Any = np) -> Tensor:
        return log_expit(logits) if ops is np else ops.log_sigmoid(logits)

    def logits(self, log_probabilities: Tensor, ops: Any = np) -> Tensor:
        absent = ops.maximum(1 - ops.exp(log_probabilities), MIN_PROBABILITY)
        return log_probabilities - ops.log(absent)

    def check_loss(self, name: str, options: Options) -> None:
        if name not in LOSSES and not plugins.is_reference(name):
            raise InputError(
                f"The {name} loss needs exactly one class for each image, and this data is "
                f"multi-label. The losses for that are {', '.join(LOSSES)}."
            )
        if getattr(options, "standardise", False):
            raise InputError(
                f"{name}.standardise ranks an image's classes against each other, which has no "
                "meaning for multi-label data. Leave it out."
            )

    def divergence(self, target: Tensor, student: Tensor, weights: Tensor = 1.0) -> Tensor:
        """It is the sum over the classes of the KL divergence between two Bernoulli variables."""
        by_class = sum(
            tf.sigmoid(sign * target)
            * (tf.math.log_sigmoid(sign * target) - tf.math.log_sigmoid(sign * student))
            for sign in (1.0, -1.0)
        )
        return tf.reduce_mean(weights * tf.reduce_sum(by_class, axis=-1))

    def counts(self, logits: Tensor, labels: Tensor) -> Tensor:
        predicted, actual = tf.cast(logits > 0, tf.float32), tf.round(labels)
        return tf.stack([tf.reduce_sum(x, axis=0) for x in (predicted * actual, predicted, actual)])

    def training_metrics(self, counts: np.ndarray) -> dict[str, float]:
        return f1_scores(counts)

    def fit_head(self, embeddings: np.ndarray, split: Split, balanced: bool) -> Head:
        return RidgeHead(embeddings, split.label_matrix())

    def soft_labels(self, scores: np.ndarray) -> np.ndarray:
        """They are not sharpened, since a rare label would vanish."""
        return scores.clip(0, 1)

    def fit_scaling(
        self, scores: np.ndarray, labels: np.ndarray, balanced: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        if not len(scores):
            return np.full(labels.shape[1], 2.0 * SURE_LOGIT), np.full(labels.shape[1], -SURE_LOGIT)
        return platt(scores.astype(np.float64), labels)[:2]

    def label_model(self, features: np.ndarray, split: Split) -> LabelModel:
        return FlipModel(features, split.label_matrix())

    def selection_metric(self, balanced: bool) -> str:
        return MAP

    def columns(self, imbalanced: bool) -> list[str]:
        return [MAP, "micro_f1", "macro_f1"]

    def predictions(self, outputs: np.ndarray, split: Split, rows: slice) -> Predictions:
        thresholds = np.broadcast_to(self._thresholds(), outputs.shape)
        return LabelPredictions(split.groups[rows], split.label_matrix(rows), outputs, thresholds)

    def calibration_images(self, validation: Split, classes: int) -> Split:
        return validation.sample(max(MAX_SCORES // classes, 1))

    def calibrate(self, outputs: np.ndarray, split: Split, selected_by: str) -> dict[str, Any]:
        labels = split.label_matrix()
        temperature = fit_temperature(outputs, labels)
        return {"temperature": temperature, "task": self._fitted(outputs / temperature, labels)}

    def completed(self, validate: Callable[[], LabelPredictions]) -> Self:
        if self.thresholds:
            return self
        predictions = validate()
        return self._fitted(self.logits(predictions.log_probabilities), predictions.labels)

    def of_ensemble(self, members: Sequence[Self]) -> Self:
        """The mean probability is held against the mean threshold."""
        if not (fitted := [member.thresholds for member in members if member.thresholds]):
            return self
        return self.model_copy(update={"thresholds": np.mean(fitted, axis=0).tolist()})

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities >= self._thresholds()

    def answer(
        self, probabilities: np.ndarray, classes: Sequence[str], threshold: float | None
    ) -> dict[str, Any]:
        """A given `threshold` takes the place of every class's own."""
        is_given = probabilities >= (self._thresholds() if threshold is None else threshold)
        order = [index for index in np.argsort(-probabilities, kind="stable") if is_given[index]]
        return {
            "labels": [classes[index] for index in order],
            "probabilities": [float(probabilities[index]) for index in order],
        }

    def _fitted(self, logits: np.ndarray, labels: np.ndarray) -> Self:
        """The thresholds are rounded, since a card's size counts."""
        rounded = [float(f"{threshold:.4g}") for threshold in fit_thresholds(logits, labels)]
        return self.model_copy(update={"thresholds": rounded})

    def _thresholds(self) -> np.ndarray:
        return np.array(self.thresholds or DEFAULT_THRESHOLD, np.float32)
