"""`Task`: all that depends on what a model is asked of an image."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from dml.config.options import Options
from dml.data import Dataset, Split
from dml.evaluation.ensemble import ensemble_log_probabilities
from dml.evaluation.predictions import Predictions
from dml.system.backend import Model, Tensor


class Head(Protocol):
    """A linear classifier that was fitted, in closed form, to a frozen net's embeddings.

    Attributes:
        loss: The leave-one-out loss, by which two heads on one data set compare.
    """

    loss: float

    def logits(self, embeddings: np.ndarray, left_out: np.ndarray | None = None) -> np.ndarray:
        """Returns the logits [b, classes] of embeddings [b, d].

        Args:
            embeddings: Those of any images.
            left_out: For each row, the training image that the head is to be fitted without.
        """

    def kernel_and_bias(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the float32 dense layer that gives the same probabilities as `logits`."""


class Guess(NamedTuple):
    """The positions of the classes that a model gives to an image, and how sure it is.

    `wrong` is the probability that the image's own label is wrong, if it has one.
    """

    labels: np.ndarray
    confidence: float
    wrong: float = 0


class LabelModel(Protocol):
    """A classifier of frozen features that allows for wrong labels, which `dml audit` fits."""

    def likely_wrong(self, least: float = ...) -> list[tuple[int, Guess]]:
        """Returns the position of each image to check with a better label, the surest first.

        `least` is the probability from which a label counts as wrong.
        """

    def guess(self, features: np.ndarray) -> Guess:
        """Labels another image, from its features [d]."""

    def margins(self, features: np.ndarray) -> np.ndarray:
        """Returns how far other images [b, d] are from getting another answer, from 0 to 1."""


class Task(Options):
    """A kind of question about images: its targets, its losses, its metrics and its answers.

    The fields are what training fits for one model, and are stored in that model's card.

    Attributes:
        DEFAULT_LOSS: The task loss of a recipe that names none.
        BALANCE_POWER: With `data.balance`, a class is drawn as often as its size to this power.
        ANSWER: The keys of `answer`, each with the type of its value.
        PREDICTIONS: The type of what `predictions` returns.
        TITLES: The name of each metric that is a share, by its key, in the order of a table.
        TRAINING_METRIC: The key in `training_metrics` that the progress display shows.
        INTERVALS: For each metric that `dml evaluate` gives an interval of, that interval's key.
        GROUPS: What the groups of held-out images are, in words.
        USES_EMBEDDINGS: Whether a model is measured by its embeddings, and not by its logits.
        name: Its name in the registry and in stored files.
    """

    DEFAULT_LOSS: ClassVar[str]
    BALANCE_POWER: ClassVar[float] = 0
    ANSWER: ClassVar[dict[str, Any]]
    PREDICTIONS: ClassVar[type[Predictions]]
    TITLES: ClassVar[dict[str, str]]
    TRAINING_METRIC: ClassVar[str]
    INTERVALS: ClassVar[dict[str, str]] = {}
    GROUPS: ClassVar[str] = "groups of images that belong together"
    USES_EMBEDDINGS: ClassVar[bool] = False

    name: str

    # From logits to probabilities

    @abstractmethod
    def activation(self, **options: Any) -> Model:
        """Returns the Keras layer that turns logits into probabilities, with these options."""

    @abstractmethod
    def log_probabilities(self, logits: Tensor, ops: Any = np) -> Tensor:
        """Returns the logarithm of what `activation` gives for logits [b, classes].

        Args:
            logits: An array or a tensor.
            ops: `numpy` for an array, or `keras.ops` for a tensor.
        """

    @abstractmethod
    def logits(self, log_probabilities: Tensor, ops: Any = np) -> Tensor:
        """Returns logits that have these `log_probabilities`."""

    def mean_logits(self, logits: Sequence[Tensor], ops: Any) -> Tensor:
        """Returns logits whose probabilities are the mean of those of several models' logits."""
        by_model = [self.log_probabilities(each, ops) for each in logits]
        return self.logits(ensemble_log_probabilities(by_model, ops), ops)

    # Training

    @abstractmethod
    def check_loss(self, name: str, options: Options) -> None:
        """Raises an `InputError` that names a loss, if it has no meaning for the task."""

    @abstractmethod
    def divergence(self, target: Tensor, student: Tensor, weights: Tensor = 1.0) -> Tensor:
        """Returns the mean over weighted rows of KL(target ‖ student), from logits [b, classes]."""

    @abstractmethod
    def counts(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Counts each class's hits, predictions and images in a training batch: [3, classes]."""

    @abstractmethod
    def training_metrics(self, counts: np.ndarray) -> dict[str, float]:
        """Returns the metrics for the training curves, from a sum of `counts`."""

    @abstractmethod
    def fit_head(self, embeddings: np.ndarray, split: Split, balanced: bool) -> Head:
        """Fits a classifier to a frozen net's embeddings [n, d] of the training images."""

    @abstractmethod
    def soft_labels(self, scores: np.ndarray) -> np.ndarray:
        """Returns the probabilities to teach, from a regression's scores [n, classes] of labels."""

    def surest(self, labels: np.ndarray, share: float) -> np.ndarray:
        """Returns a mask [n] of the rows of soft labels [n, classes] that are worth teaching."""
        return np.ones(len(labels), bool)

    def row_weights(self, labels: np.ndarray) -> np.ndarray:
        """Returns how much each row of soft labels [n, classes] counts in a fit. The mean is 1."""
        return np.ones(len(labels))

    @abstractmethod
    def fit_scaling(
        self, scores: np.ndarray, labels: np.ndarray, balanced: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each class's slope and offset from a regression's scores to calibrated logits.

        Args:
            scores: Those of held-out images, [n, classes]. n may be 0.
            labels: Whether each of them has each class.
            balanced: Whether all classes count equally.
        """

    @abstractmethod
    def label_model(self, features: np.ndarray, split: Split) -> LabelModel:
        """Fits the model that checks a split's labels, from its images' features [n, d]."""

    # Measuring

    @abstractmethod
    def selection_metric(self, balanced: bool) -> str:
        """Returns the validation metric that chooses checkpoints, peers and the model to ship."""

    def headline_metric(self, dataset: Dataset, selected_by: str) -> str:
        """Returns the metric of a run's headline and gains."""
        return selected_by

    def is_imbalanced(self, dataset: Dataset) -> bool:
        """Returns whether a plain accuracy would hide how a model does on the rare classes."""
        return False

    @abstractmethod
    def columns(self, imbalanced: bool) -> list[str]:
        """Returns the keys of the metrics that a table of a run's models shows."""

    @abstractmethod
    def predictions(self, outputs: np.ndarray, split: Split, rows: slice) -> Predictions:
        """Sets what a model gave for some rows of a split beside the truth.

        Args:
            outputs: Its log-probabilities [b, classes]. A task that `USES_EMBEDDINGS` gets unit
                embeddings [n, d], and those of the whole split at once.
            split: The images.
            rows: Which of them `outputs` are for.
        """

    def measure(self, batches: Iterable[np.ndarray], split: Split) -> Predictions:
        """Returns the `predictions` for a whole split, from its outputs in order."""
        parts, start = [], 0
        for outputs in batches:
            parts.append(self.predictions(outputs, split, slice(start, start + len(outputs))))
            start += len(outputs)
        return self.PREDICTIONS.join(parts)

    @abstractmethod
    def calibration_images(self, validation: Split, classes: int) -> Split:
        """Returns as many of the validation images as `calibrate` can take at once."""

    @abstractmethod
    def calibrate(self, outputs: np.ndarray, split: Split, selected_by: str) -> dict[str, Any]:
        """Fits what a trained model needs in order to answer, and returns it as keys of its card.

        Args:
            outputs: Its logits for the whole split or, if the task uses those, its embeddings.
            split: The `calibration_images`.
            selected_by: The run's `selection_metric`.
        """

    def completed(self, validate: Callable[[], Any]) -> Self:
        """Returns the task of a teacher, with whatever its answers need and it lacks.

        `validate` runs the model, and returns its `predictions` for the validation images.
        """
        return self

    def of_ensemble(self, members: Sequence[Self]) -> Self:
        """Returns the task of several models together, given the task of each."""
        return self

    # Answering

    @abstractmethod
    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns a mask [b, classes] of the classes that the model gives to each image."""

    def agreement(self, probabilities: np.ndarray, others: np.ndarray) -> float:
        """Returns the share of some images to which two models give the very same answer."""
        return float((self.decisions(probabilities) == self.decisions(others)).all(axis=1).mean())

    @abstractmethod
    def answer(
        self, probabilities: np.ndarray, classes: Sequence[str], threshold: float | None
    ) -> dict[str, Any]:
        """Returns what `dml predict` says of an image, from its probabilities [classes]."""
