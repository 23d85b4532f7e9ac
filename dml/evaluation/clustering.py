"""Group embeddings, and compare the groups with labels."""

from collections.abc import Sequence

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics.cluster import contingency_matrix, normalized_mutual_info_score


def cluster(embeddings: np.ndarray, groups: int, seed: int) -> np.ndarray:
    """The group [n] of each row, numbered from 0 for the largest."""
    means = MiniBatchKMeans(groups, batch_size=max(1024, 4 * groups), n_init=3, random_state=seed)
    found = means.fit_predict(embeddings)
    return np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]


def agreement(labels: Sequence[str], groups: np.ndarray) -> dict[str, float]:
    """`purity` is the share of images that have the most common label of their group."""
    table = contingency_matrix(labels, groups, sparse=True)
    return {
        "nmi": float(normalized_mutual_info_score(labels, groups)),
        "purity": float(table.max(axis=0).sum() / len(groups)),
    }
