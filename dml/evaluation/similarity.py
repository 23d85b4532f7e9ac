"""Cosine similarities, a block at a time, so that memory does not grow with both sides."""

from collections.abc import Iterator

import numpy as np

BLOCK = 2**25  # scores held at once


def unit(vectors: np.ndarray) -> np.ndarray:
    """float32 rows of length 1. A row of zeros has no direction, and stays as it is."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.where(lengths == 0, 1, lengths)).astype(np.float32, copy=False)


def score_rows(queries: np.ndarray, gallery: np.ndarray) -> Iterator[np.ndarray]:
    """For each of `queries` [q, d], its scores [g]. A row is valid only until the next is read."""
    step = max(1, BLOCK // max(1, len(gallery)))
    block = np.empty((min(step, len(queries)), len(gallery)), np.float32)
    for start in range(0, len(queries), step):
        chunk = queries[start : start + step]
        yield from np.matmul(chunk, gallery.T, out=block[: len(chunk)])
