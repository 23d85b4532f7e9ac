"""Draws a stratified validation or test split, for a source that lacks one.

A finished run's splits are drawn again from its seed, so these draws must never change.
"""

import numpy as np


def held_out(
    labels: np.ndarray, fraction: float, random: np.random.Generator, every_class: bool = True
) -> np.ndarray:
    """Chooses a fraction of the images of each class, but never a class's last image.

    Args:
        labels: The class of each image, [n].
        fraction: The part of all images to choose. At least one is chosen, if any can be spared.
        random: Chooses the images, and breaks ties between classes.
        every_class: Whether each class that can spare an image gives one, however rare it is.

    Returns:
        A mask of the chosen images, bool [n].
    """
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    exact_quotas = fraction * counts
    quotas = np.minimum(exact_quotas.astype(int), counts - 1)

    # Rounding each class alone would hold out nothing of many tiny classes, so the rest of the
    # total goes to those with the largest remainders.
    shortfall = max(1, round(fraction * len(labels))) - quotas.sum()
    by_remainder = np.lexsort((random.random(len(counts)), quotas - exact_quotas))
    can_spare = quotas < counts - 1
    candidates = by_remainder[can_spare[by_remainder]]
    quotas[candidates[:shortfall]] += 1
    if every_class:
        quotas = np.maximum(quotas, counts > 1)

    # Each image gets a random rank within its class, and the lowest ranks are held out.
    shuffled_by_class = np.lexsort((random.random(len(labels)), classes))
    class_starts = counts.cumsum() - counts
    ranks = np.empty(len(labels), int)
    ranks[shuffled_by_class] = np.arange(len(labels)) - np.repeat(class_starts, counts)
    return ranks < quotas[classes]


def held_out_with_copies(
    labels: np.ndarray, copy_ids: np.ndarray, fraction: float, random: np.random.Generator
) -> np.ndarray:
    """Does as `held_out`, and chooses either all copies of an image or none.

    `copy_ids` [n] are equal for copies. Copies that differ in their labels are never chosen.
    """
    _, firsts, groups = np.unique(copy_ids, return_index=True, return_inverse=True)
    disputed = groups[labels != labels[firsts][groups]]
    candidates = np.sort(np.delete(firsts, disputed))
    if not len(candidates):
        return np.zeros(len(labels), bool)
    chosen = candidates[held_out(labels[candidates], fraction, random)]
    return np.isin(groups, groups[chosen])
