"""Decides which splits `dml distil` keeps back, where the data does not come with them.

A split that is too small says little, and its labels are missed in training. Cross-validation then
takes its place, and every label is learned from.
"""

from collections.abc import Sequence

import numpy as np

from dml import data
from dml.config import Data
from dml.data.classes import classes_of
from dml.data.splitting.holdout import TEST_FRACTION
from dml.data.splitting.index import listed_by_any
from dml.data.subset import Subset

MIN_TEST_IMAGES = 100  # whose 95% interval is up to 10 points to each side
MIN_VALIDATION_IMAGES = 200  # which can tell two models apart that differ by about 4 points
MIN_LABELS_IN_A_CLASS = 4  # on average, to spare any at all


def with_splits(
    spec: Data, train: Subset, needs_both: bool, earlier: Sequence[data.ImageIndex]
) -> Data:
    """Returns the `data` block with `test` and `validation` as they are to be drawn.

    Args:
        spec: What the user has asked for, with an absolute source. What it sets stays.
        train: The source's training images.
        needs_both: Whether cross-validating the frozen student could not stand in for them.
        earlier: The images of each trained model that the student starts or learns from. What one
            has trained on cannot be held out, and a split that it had is kept.
    """
    unseen = ~listed_by_any(earlier, train, "train", "unlabelled") & ~train.is_model_labelled
    was_tested = (listed_by_any(earlier, train, "test") & unseen).any()
    count = int(unseen.sum())
    must = needs_both and count >= MIN_LABELS_IN_A_CLASS * len(classes_of(train.names))
    update: dict[str, object] = {}
    if not spec.test and (must or was_tested or TEST_FRACTION * count >= MIN_TEST_IMAGES):
        update["test"] = spec.source
    if "validation" not in spec.model_fields_set:
        was_validated = (
            np.sum(listed_by_any(earlier, train, "validation") & unseen)
            >= MIN_VALIDATION_IMAGES / 2
        )
        if not (must or was_validated or spec.validation * count >= MIN_VALIDATION_IMAGES):
            update["validation"] = 0.0
    return spec.model_copy(update=update)
