"""N-way K-shot episodes, solved by the nearest prototype (Snell et al., 2017), by cosine."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dml.evaluation.classify import mean_interval
from dml.evaluation.similarity import unit

MAX_QUERIES = 15  # of each class in an episode


class Pool(NamedTuple):
    """The rows of one class that may be support, and those that may be queries."""

    support: np.ndarray
    queries: np.ndarray


def draw_episode(
    groups: Sequence[Sequence[Pool]], ways: int, shots: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of support [ways, shots] and of other queries [ways, q], from the classes of a group."""
    group = groups[int(random.integers(len(groups)))]
    support, spare = [], []
    for index in random.choice(len(group), ways, replace=False):
        pool = group[index]
        support.append(random.choice(pool.support, shots, replace=False))
        enough = min(len(pool.queries), MAX_QUERIES + shots)
        drawn = random.choice(pool.queries, enough, replace=False)
        spare.append(drawn[(drawn[:, None] != support[-1]).all(axis=1)])
    count = min(MAX_QUERIES, *map(len, spare))
    return np.stack(support), np.stack([rows[:count] for rows in spare])


def episode_accuracy(support: np.ndarray, queries: np.ndarray) -> float:
    """From embeddings [ways, shots, d] and [ways, q, d]. A tie is a mistake."""
    scores = queries @ unit(support.mean(axis=1)).T
    own = np.einsum("wqw->wq", scores)
    return float(np.mean((scores >= own[..., None]).sum(axis=2) == 1))


def mean_and_interval(accuracies: Sequence[float] | np.ndarray) -> tuple[float, list[float]]:
    """The mean of two or more accuracies, and Student's 95% interval for it."""
    mean, interval = mean_interval(np.asarray(accuracies))
    return mean, np.clip(interval or [], 0, 1).tolist()
