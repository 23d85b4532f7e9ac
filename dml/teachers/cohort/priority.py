"""The order in which a slow backbone sees the images, and its features of those that it does not.

It starts with a few labels of each class, and with the images on which the faster peers are least
sure. With time for a quarter of the flowers, those gave up to 2.4 points more than random ones or
the centres of clusters did.
"""

import numpy as np

from dml.teachers.cohort import ridge

# The parts of a pass that go to each kind of image, for as long as there are any of it left.
FIRST_LABELS, FURTHER_LABELS, UNLABELLED, HELD_OUT = 0.45, 0.1, 0.35, 0.2
FIRST_IN_A_CLASS = 20
IMPUTING_PENALTY = 1.0


def in_order(
    labels: np.ndarray, unlabelled: np.ndarray, uncertainties: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    """Returns rows in the order in which they are worth seeing.

    Args:
        labels: The class of each labelled image, which are the first rows.
        unlabelled: The rows of the unlabelled images.
        uncertainties: How unsure the cohort is of each of those.
        held_out: The rows that the backbone is to be measured on.
    """
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turns = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    in_turns, first = by_class[np.argsort(turns, kind="stable")], np.sum(turns < FIRST_IN_A_CLASS)
    kinds = {
        FIRST_LABELS: in_turns[:first],
        FURTHER_LABELS: in_turns[first:],
        UNLABELLED: unlabelled[np.argsort(-uncertainties, kind="stable")],
        HELD_OUT: held_out,
    }
    due = np.concatenate([np.arange(len(rows)) / share for share, rows in kinds.items()])
    return np.concatenate(list(kinds.values()))[np.argsort(due, kind="stable")]


def completed(
    features: np.ndarray, is_known: np.ndarray, may_fit: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """Fills in a backbone's features [n, d] of the images that it has not seen, in place.

    They are predicted from the faster peers' features `others` [n, k]. Only the images that
    `may_fit` [n] shape the result, which leaves out the held-out ones.
    """
    fitted = np.flatnonzero(is_known & may_fit)
    if not is_known.all():
        predict = ridge.fit(others[fitted], features[fitted], penalty=IMPUTING_PENALTY)
        features[~is_known] = ridge.unit(predict(others[~is_known]))
    return features
