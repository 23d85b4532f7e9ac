"""How several models answer as one."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp


def ensemble_log_probabilities(log_probabilities: Sequence[np.ndarray]) -> np.ndarray:
    """The logarithm of the mean probabilities."""
    return logsumexp(log_probabilities, axis=0, b=1 / len(log_probabilities))
