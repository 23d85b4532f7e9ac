"""Who is this? A probe is compared with each identity's mean, as in PrimNet (Deb et al., 2018)."""

import numpy as np

from dml.evaluation.search import nearest
from dml.evaluation.similarity import unit
from dml.evaluation.verification import Roc

_NEVER = -2  # below every cosine


def enrol(embeddings: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unit mean embedding [k, d] of each identity, and the identities [k], sorted."""
    names, rows = np.unique(ids, return_inverse=True)
    sums = np.zeros((len(names), embeddings.shape[1]), np.float32)
    np.add.at(sums, rows, embeddings)
    return unit(sums), names


def open_set(probes: np.ndarray, ids: np.ndarray, means: np.ndarray, names: np.ndarray) -> Roc:
    """TAR is the share of enrolled probes that are accepted under their own name, and no other.

    FAR is the share of the other probes that are accepted under any name.
    """
    scores, rows = nearest(probes, means, 2)
    alone = scores[:, 0] > scores[:, 1] if len(names) > 1 else True
    enrolled, right = np.isin(ids, names), (names[rows[:, 0]] == ids) & alone
    return Roc.of(np.where(enrolled & ~right, _NEVER, scores[:, 0]), enrolled)
