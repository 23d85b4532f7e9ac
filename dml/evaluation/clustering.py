"""Clustering of embeddings by k-means, and how well the clusters agree with labels."""

from collections.abc import Sequence

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics.cluster import contingency_matrix, normalized_mutual_info_score


def cluster(embeddings: np.ndarray, groups: int, seed: int) -> np.ndarray:
    """Sorts embeddings [n, d] into `groups` clusters.

    Returns:
        The cluster of each embedding, [n]. Clusters are numbered by size, from 0 for the largest.
    """
    kmeans = MiniBatchKMeans(groups, batch_size=max(1024, 4 * groups), n_init=3, random_state=seed)
    assignments = kmeans.fit_predict(embeddings)
    largest_first = np.argsort(-np.bincount(assignments), kind="stable")
    return np.argsort(largest_first)[assignments]


def agreement(labels: Sequence[str], assignments: np.ndarray) -> dict[str, float]:
    """Compares the labels [n] of images with their clusters [n].

    Returns:
        `nmi`, the normalised mutual information, and `purity`, the fraction of images that have
        the most common label of their cluster.
    """
    table = contingency_matrix(labels, assignments, sparse=True)
    return {
        "nmi": float(normalized_mutual_info_score(labels, assignments)),
        "purity": float(table.max(axis=0).sum() / len(assignments)),
    }
