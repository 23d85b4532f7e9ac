"""Cosine similarities, a block at a time, so that no score is kept for every pair."""

from collections.abc import Iterator

import numpy as np

MAX_SCORES = 2**25  # held in memory at once
BELOW_ANY_COSINE = -2


def l2_normalise(vectors: np.ndarray) -> np.ndarray:
    """Scales vectors [..., d] to unit length, as float32. A vector of zeros stays as it is."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.where(lengths == 0, 1, lengths)).astype(np.float32, copy=False)


def similarity_rows(queries: np.ndarray, gallery: np.ndarray) -> Iterator[np.ndarray]:
    """Computes the similarity matrix of two sets of unit embeddings, row by row.

    Args:
        queries: [q, d].
        gallery: [g, d].

    Yields:
        The cosines [g] of each query. The memory is reused, so a row is valid only until the
        next is read.
    """
    block_rows = max(1, MAX_SCORES // max(1, len(gallery)))
    block = np.empty((min(block_rows, len(queries)), len(gallery)), np.float32)
    for start in range(0, len(queries), block_rows):
        chunk = queries[start : start + block_rows]
        yield from np.matmul(chunk, gallery.T, out=block[: len(chunk)])
