"""Turns a recipe's `class_weights` into a factor for each class."""

import numpy as np

from dml import losses
from dml.config import Config
from dml.data import Dataset
from dml.errors import InputError, unknown
from dml.plan.blocks import Blocks


def class_weights(config: Config, blocks: Blocks, dataset: Dataset) -> tuple[float, ...] | None:
    """Returns the weights in the order of the classes. Their mean over the training images is 1.

    `balanced` is the inverse of each class's number of images, as in scikit-learn.
    """
    if not (asked := config.class_weights):
        return None
    if not any(loss.takes_class_weights for loss in blocks.loss.values()):
        able = [name for name, loss in losses.TASK_LOSSES.items() if loss.takes_class_weights]
        raise InputError(f"class_weights needs the {' or the '.join(able)} loss.")
    counts = np.bincount(dataset.train.labels, minlength=len(dataset.classes))
    if asked == "balanced":
        weights = 1 / counts
    else:
        for name in asked:
            if name not in dataset.classes:
                raise unknown("class", name, dataset.classes)
        weights = np.array([asked.get(name, 1.0) for name in dataset.classes])
    if not weights.any():
        raise InputError("class_weights gives every class the weight 0.")
    return tuple((weights * counts.sum() / (weights @ counts)).tolist())
