"""95% confidence intervals, for a difference between two models and for a mean."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

_Z95 = 1.959963984540054


def paired_gain(correct: np.ndarray, baseline_correct: np.ndarray) -> tuple[float, list[float]]:
    """Compares the accuracy of two models on the same images.

    The interval is that of Agresti and Min (2005): half an image is added to each cell of the 2×2
    table. Unlike the plain one, it does not shrink to a point when two models never disagree.

    Args:
        correct: Whether the model is right on each image, [n].
        baseline_correct: Whether the baseline is right on each image, [n].

    Returns:
        The model's accuracy minus the baseline's, and the two ends of its interval.
    """
    wins = float((correct & ~baseline_correct).sum())
    losses = float((~correct & baseline_correct).sum())
    count = len(correct) + 2
    centre = (wins - losses) / count
    margin = _Z95 * float(np.sqrt(wins + losses + 1 - (wins - losses) ** 2 / count)) / count
    return (wins - losses) / len(correct), [max(centre - margin, -1.0), min(centre + margin, 1.0)]


def mean_interval(values: np.ndarray) -> tuple[float, list[float] | None]:
    """Returns the mean of independent values [n], and Student's interval, or None for one value."""
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return mean, None
    margin = float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count))
    return mean, [mean - margin, mean + margin]


def accuracy_interval(accuracies: Sequence[float] | np.ndarray) -> tuple[float, list[float]]:
    """Returns the mean of two or more accuracies, and Student's interval, kept within 0 and 1."""
    mean, interval = mean_interval(np.asarray(accuracies))
    return mean, np.clip(interval or [], 0, 1).tolist()
