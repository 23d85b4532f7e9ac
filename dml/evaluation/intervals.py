"""Confidence intervals."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

_Z95 = 1.959963984540054


def paired_gain(correct: np.ndarray, baseline: np.ndarray) -> tuple[float, list[float]]:
    """The difference in accuracy on the same images, and its 95% interval.

    The interval is that of Agresti and Min (2005): half an image is added to each cell of the 2×2
    table. Unlike the plain one, it does not shrink to a point when two models never disagree.
    """
    won, lost = float((correct & ~baseline).sum()), float((~correct & baseline).sum())
    n = len(correct) + 2
    centre = (won - lost) / n
    half = _Z95 * float(np.sqrt(won + lost + 1 - (won - lost) ** 2 / n)) / n
    return (won - lost) / len(correct), [max(centre - half, -1.0), min(centre + half, 1.0)]


def mean_interval(values: np.ndarray) -> tuple[float, list[float] | None]:
    """The mean of independent values, and Student's 95% interval. One value has none."""
    mean, n = float(values.mean()), len(values)
    if n < 2:
        return mean, None
    half = float(stdtrit(n - 1, 0.975) * values.std(ddof=1) / np.sqrt(n))
    return mean, [mean - half, mean + half]


def accuracy_interval(accuracies: Sequence[float] | np.ndarray) -> tuple[float, list[float]]:
    """The mean of two or more accuracies, and Student's 95% interval for it."""
    mean, interval = mean_interval(np.asarray(accuracies))
    return mean, np.clip(interval or [], 0, 1).tolist()
