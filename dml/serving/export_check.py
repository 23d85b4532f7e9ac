"""The check of an exported file, in its own runtime, against the model that it came from."""

from typing import Any

import numpy as np

from dml.data import Split
from dml.serving.model import Model

COMPARED_IMAGES = 256
RANDOM_IMAGES = 16  # compared where there is no data


def sample(split: Split, max_images: int) -> np.ndarray:
    """Returns a fixed random sample of a split, as uint8 [images, height, width, channels]."""
    return split.read(np.sort(np.random.default_rng(0).permutation(len(split))[:max_images]))


def compare(reference: Model, exported: Model, validation: Split | None) -> dict[str, Any]:
    """Runs two models with one input shape on the same pixels.

    Args:
        reference: The Keras model.
        exported: The converted model.
        validation: The images to sample from. Without any, random ones are used.

    Returns:
        How many images were `compared`, the largest `difference` in a probability, and as
        `agreement` the fraction of the images that get the same label.
    """
    if validation is None:
        random = np.random.default_rng(0)
        images = random.integers(0, 256, (RANDOM_IMAGES, *exported.shape), np.uint8)
    else:
        images = sample(validation, COMPARED_IMAGES)
    expected, actual = reference.probabilities(images), exported.probabilities(images)
    return {
        "compared": len(images),
        "difference": float(np.abs(expected - actual).max()),
        "agreement": float((expected.argmax(axis=1) == actual.argmax(axis=1)).mean()),
    }


def measure(model: Model, splits: dict[str, Split]) -> dict[str, Any]:
    """Returns a model's size, its latency, and its metrics on each of `splits` but `train`."""
    metrics = {name: model.metrics(split) for name, split in splits.items() if name != "train"}
    return {"bytes": model.bytes, "latency_ms": model.latency_ms()} | metrics
