"""Folds for cross-validation, which keep groups whole and spread each class over all of them."""

from collections.abc import Iterator

import numpy as np

from dml.data.seeds import stream

FOLDS = 5


def folds_of(
    labels: np.ndarray, groups: np.ndarray, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the rows to fit on and the rows to measure on, of images with labels and groups [n].

    An image is never measured if its whole class is in its fold, as a class's only image is.
    """
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((stream(seed, "folds").random(len(firsts)), labels[firsts]))
    folds = (np.argsort(order) % FOLDS)[members]
    for fold in range(FOLDS):
        is_fitted = folds != fold
        if (is_measured := ~is_fitted & np.isin(labels, labels[is_fitted])).any():
            yield np.flatnonzero(is_fitted), np.flatnonzero(is_measured)
