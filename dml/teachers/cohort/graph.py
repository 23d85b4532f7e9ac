"""Spreads soft labels over a graph of nearest neighbours (Zhou et al. 2004; Iscen et al. 2019)."""

import numpy as np
import scipy.sparse

from dml.data.groups import neighbours

NEIGHBOURS = 10
SHARPNESS = 3  # the power of the cosine that weighs an edge
SPREAD = 0.6  # the part of an image's label that comes from its neighbours
ITERATIONS = 10


class NeighbourGraph:
    """Links each image with those whose unit features [n, d] are nearest, in n·log n time."""

    def __init__(self, features: np.ndarray) -> None:
        positions, cosines = neighbours.nearest(features, NEIGHBOURS)
        rows, shape = np.repeat(np.arange(len(features)), NEIGHBOURS), (len(features),) * 2
        weights = cosines.clip(0).ravel() ** SHARPNESS
        edges = scipy.sparse.csr_array((weights, (rows, positions.ravel())), shape)
        self._edges = edges + edges.T

    def spread(self, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns soft labels [k, classes] of the images `rows` [k], mixed with their neighbours'.

        The other images take no part.
        """
        edges = self._edges[rows][:, rows] + 1e-6 * scipy.sparse.eye_array(len(rows), dtype="f4")
        totals, mixed = edges.sum(axis=1)[:, None], labels
        for _ in range(ITERATIONS):
            mixed = SPREAD * (edges @ mixed) / totals + (1 - SPREAD) * labels
        return mixed.astype(np.float32)
