"""Stratified splits, for sources that lack one."""

import numpy as np


def held_out(labels: np.ndarray, fraction: float, random: np.random.Generator) -> np.ndarray:
    """A mask [n] that picks `fraction` of each class, and never a class's last image."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    exact = fraction * counts
    quotas = np.minimum(exact.astype(int), counts - 1)
    # Rounding each class alone would hold out nothing of many tiny classes, so the rest of the
    # total goes to those with the largest remainders.
    order = np.lexsort((random.random(len(counts)), quotas - exact))
    order = order[(quotas < counts - 1)[order]]
    quotas[order[: max(1, round(fraction * len(labels))) - quotas.sum()]] += 1

    shuffled = np.lexsort((random.random(len(labels)), classes))
    ranks = np.empty(len(labels), int)
    ranks[shuffled] = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
    return ranks < quotas[classes]
