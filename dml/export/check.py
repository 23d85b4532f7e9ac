"""The check of an exported file, in its own runtime, against the model that it came from."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from dml.data import Split
from dml.errors import InputError
from dml.inference.model import Model
from dml.models.card import Card
from dml.system.backend import tf
from dml.tasks import Task

logger = logging.getLogger(__name__)

COMPARED_IMAGES = 128
RANDOM_IMAGES = 16  # compared where there is no data

MAX_DIFFERENCE = 1e-3  # in a probability, without int8
MAX_EMBEDDING_DIFFERENCE = 1e-2  # the distance between two unit embeddings, without int8
# int8 changes every output a little, so these limits are on means over the images.
MAX_INT8_SHIFT = 0.25
MIN_INT8_COSINE, GOOD_INT8_COSINE = 0.9, 0.98
MAX_ACCURACY_LOSS = 0.01  # on validation data, before there is a warning


def sample(split: Split, max_images: int) -> np.ndarray:
    """Returns a fixed sample of a split, as uint8 [images, height, width, channels]."""
    return split.read(sample_rows(split, max_images))


def sample_rows(split: Split, max_images: int) -> np.ndarray:
    """Returns the positions of that sample. The classes take turns, so that none is left out."""
    shuffled = np.random.default_rng(0).permutation(len(split))
    by_class = shuffled[np.argsort(split.labels[shuffled], kind="stable")]
    labels = split.labels[by_class]
    turns = np.arange(len(split)) - np.searchsorted(labels, labels)
    return np.sort(by_class[np.lexsort((shuffled, turns))[:max_images]])


def images_for(model: Model, split: Split | None) -> np.ndarray:
    """Returns the images to check a file on: some of a split, or random ones for want of any."""
    if split:
        return sample(split, COMPARED_IMAGES)
    return np.random.default_rng(0).integers(0, 256, (RANDOM_IMAGES, *model.shape), np.uint8)


def compare(reference: Model, exported: Model, images: np.ndarray) -> dict[str, Any]:
    """Runs a Keras model and its export on the same uint8 images [n, *shape].

    Returns:
        How many images were `compared`, the largest `difference` in a probability, the mean
        `probability_shift` to other classes, and as `agreement` the fraction of the images that get
        the same label. If the export embeds, it has the largest distance between
        two unit embeddings as `embedding_difference`, and their mean `embedding_cosine`.
    """
    with tf.device("/CPU:0"):  # a GPU's TF32 moves probabilities by more than an export may
        expected, actual = reference.probabilities(images), exported.probabilities(images)
        embeddings = _compare_embeddings(reference, exported, images) if exported.embeds else {}
    return compare_probabilities(expected, actual, reference.task) | embeddings


def compare_probabilities(expected: np.ndarray, actual: np.ndarray, task: Task) -> dict[str, Any]:
    """Returns the part of `compare` that is about two models' probabilities [n, classes]."""
    mass = np.maximum((expected + actual).sum(axis=1), 2)  # which is 2, if each row adds up to 1
    return {
        "compared": len(expected),
        "difference": float(np.abs(expected - actual).max()),
        "probability_shift": float(np.mean(np.abs(expected - actual).sum(axis=1) / mass)),
        "agreement": task.agreement(expected, actual),
    }


def _compare_embeddings(reference: Model, exported: Model, images: np.ndarray) -> dict[str, float]:
    try:
        differences = reference.embeddings(images) - exported.embeddings(images)
        distances = np.linalg.norm(differences, axis=1)
    except InputError:  # some are not finite
        distances = np.array([np.nan])
    return {
        "embedding_difference": float(distances.max()),
        "embedding_cosine": float(1 - np.mean(distances**2) / 2),
    }


def fault(comparison: dict[str, Any], int8: bool, classifies: bool) -> str | None:
    """Says why an export must not be used, if `compare` shows that. A NaN always does.

    The probabilities of an int8 file count only if it `classifies`, and is not for new identities.
    """
    if not comparison["difference"] <= (1 if int8 else MAX_DIFFERENCE):
        return f"differs by {comparison['difference']:.2g} in a probability"
    if not comparison.get("embedding_difference", 0) <= (2 if int8 else MAX_EMBEDDING_DIFFERENCE):
        return f"differs by {comparison['embedding_difference']:.2g} in a unit embedding"
    if comparison.get("embedding_cosine", 1) < MIN_INT8_COSINE:
        return f"has embeddings at a cosine of only {comparison['embedding_cosine']:.2f} to its own"
    if classifies and comparison["probability_shift"] > MAX_INT8_SHIFT:
        return f"moves {comparison['probability_shift']:.0%} of the probability to other classes"
    return None


def costs(model: Model) -> dict[str, Any]:
    """Returns a model's size and its latency."""
    return {"bytes": model.bytes} | model.latency()._asdict()


def scores(model: Model, splits: Mapping[str, Split]) -> dict[str, Any]:
    """Returns a model's metrics on each of `splits` but `train`."""
    held_out = {name: split for name, split in splits.items() if name != "train"}
    return {name: model.predictions(split).metrics() for name, split in held_out.items()}


def warn_of_losses(result: dict[str, Any], card: Card) -> None:
    """Warns if the result of an export shows that it is clearly worse than its source."""
    if "validation" in result:
        loss = result["source"]["validation"][card.metric] - result["validation"][card.metric]
        if loss > MAX_ACCURACY_LOSS:
            name = card.task.TITLES[card.metric]
            logger.warning(f"the export has lost {100 * loss:.1f} points of validation {name}.")
    if (cosine := result.get("embedding_cosine", 1)) < GOOD_INT8_COSINE:
        logger.warning(
            f"the export's embeddings have a mean cosine of {cosine:.3f} to the model's."
        )
