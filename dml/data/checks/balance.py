"""Decides whether the classes are imbalanced, so that each must be made to count equally."""

import numpy as np

from dml import config
from dml.data.classes import class_counts
from dml.data.subset import Subsets

IMBALANCE = 2  # the images of the largest class, for each image of the smallest
STANDARD_ERRORS = 4  # by which two classes of a held-out split differ, if it is not by chance
FIRST_VERSION = 3  # of the data, whose runs are balanced by default


def choose_balance(spec: config.Data, subsets: Subsets, drew_test: bool) -> bool:
    """Returns the value of `data.balance`. It is off for a run from before that key existed.

    `drew_test` says whether the test images were held out of the training images.
    """
    if spec.balance is not None or (spec.version or 0) < FIRST_VERSION:
        return bool(spec.balance)
    return spec.hold_out == "images" and has_rare_classes(subsets, drew_test)


def has_rare_classes(subsets: Subsets, drew_test: bool) -> bool:
    """Returns whether the images that train and choose a model are imbalanced.

    They are counted together, as a draw leaves even classes a little uneven. A test split that was
    given does not count, since test images decide nothing.
    """
    names = [subset.names for name, subset in subsets.items() if name != "test" or drew_test]
    counts = class_counts(np.concatenate(names)).values()
    validation = subsets.get("validation")
    return max(counts) >= IMBALANCE * min(counts) or bool(
        validation and is_skewed(validation.names)
    )


def is_skewed(names: np.ndarray) -> bool:
    """Returns whether a held-out split's classes, [n], are imbalanced by more than chance."""
    counts = class_counts(names.astype(str)).values()
    most, least = max(counts, default=0), min(counts, default=0)
    return most >= IMBALANCE * least and most - least > STANDARD_ERRORS * (most + least) ** 0.5
