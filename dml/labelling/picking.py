"""Chooses the images whose labels would tell most about the others.

An image is covered as far as it is like a labelled one. Each pick is the image that adds most to
the coverage, where an image counts for as much as the cohort is unsure of it (Bae et al. 2025,
"Uncertainty Herding"). With no labels yet, those are the centres of the data. Later they lie where
the classes meet, but never side by side, since a pick covers its neighbours.
"""

import numpy as np

WIDTH = 0.5  # the fall in cosine over which the likeness of two images falls by e
LEAST_NEED = 0.1  # of an image that the cohort is sure of
# While classes are still being found, coverage matters more than doubt. With 100 labels for 81
# groceries this added 8 points, and on five flowers it cost under half of one.
NEW_CLASS_NEED = 5


def needs(probabilities: np.ndarray, counts: np.ndarray, is_multilabel: bool) -> np.ndarray:
    """Returns how much each image needs a label nearby.

    Args:
        probabilities: The cohort's answers, [n, classes].
        counts: The labels that each class has. The share of those that are alone in their class
            estimates how likely the next one is of a new class (Good 1953).
    """
    if is_multilabel:
        margins = np.abs(2 * probabilities - 1).min(axis=1)
    else:
        margins = np.diff(np.partition(probabilities, -2, axis=1)[:, -2:]).ravel()
    return LEAST_NEED + NEW_CLASS_NEED * (counts == 1).sum() / counts.sum() + 1 - margins


def picks(
    features: np.ndarray, labelled: np.ndarray, need: np.ndarray, count: int, allowed: np.ndarray
) -> list[int]:
    """Returns up to `count` rows, the most useful first.

    Args:
        features: Unit features of unlabelled images, [n, d].
        labelled: Those of the labelled images, [k, d].
        need: How much each unlabelled image counts, [n].
        allowed: Which of them may be picked, [n].
    """
    likeness, covered = _likeness(features @ features.T), np.zeros(len(features), np.float32)
    for start in range(0, len(labelled), len(features) or 1):
        nearest = (labelled[start : start + len(features)] @ features.T).max(axis=0, initial=-1)
        covered = np.maximum(covered, _likeness(nearest))
    need = need.astype(np.float32)

    def gains_from(rows: np.ndarray | slice) -> np.ndarray:
        return need[rows] @ (likeness[rows] - covered[rows, None]).clip(0)

    gains, chosen = np.where(allowed, gains_from(slice(None)), -np.inf), []
    for _ in range(min(count, int(allowed.sum()))):
        chosen.append(best := int(gains.argmax()))
        nearer = np.flatnonzero(likeness[best] > covered)
        gains -= gains_from(nearer)
        covered[nearer] = likeness[best, nearer]
        gains += gains_from(nearer)
        gains[best] = -np.inf
    return chosen


def _likeness(cosines: np.ndarray) -> np.ndarray:
    return np.exp((cosines - 1) / WIDTH, dtype=np.float32)
