"""The gallery rows nearest to each query, as scores [q, k] and rows [q, k], best first."""

import math

import numpy as np

from dml.evaluation.similarity import score_rows

MIN_IN_A_CELL = 40  # FAISS warns below 39
MIN_CELLS_SEARCHED = 16


def nearest(queries: np.ndarray, gallery: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    k = min(k, len(gallery))
    best, rows = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.intp)
    for i, scores in enumerate(score_rows(queries, gallery)):
        top = np.argpartition(scores, -k)[-k:]
        rows[i] = top[np.lexsort((top, -scores[top]))]
        best[i] = scores[rows[i]]
    return best, rows


def roughly_nearest(
    queries: np.ndarray, gallery: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Searches only the nearest cells of a FAISS inverted file. Row −1 means none found."""
    import faiss

    cells = min(math.isqrt(len(gallery)), len(gallery) // MIN_IN_A_CELL)
    if cells <= MIN_CELLS_SEARCHED:
        return nearest(queries, gallery, k)
    index = faiss.index_factory(gallery.shape[1], f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(gallery)
    index.add(gallery)
    faiss.extract_index_ivf(index).nprobe = max(MIN_CELLS_SEARCHED, cells // 16)
    return index.search(queries, min(k, len(gallery)))
