"""Nearest-neighbour search by cosine, exact or approximate."""

import math

import numpy as np

from dml.evaluation.similarity import similarity_rows

MIN_CELL_SIZE = 40  # FAISS warns below 39
MIN_CELLS_SEARCHED = 16


def nearest(queries: np.ndarray, gallery: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Finds the gallery rows that are most similar to each query.

    Args:
        queries: Unit embeddings [q, d].
        gallery: Unit embeddings [g, d].
        k: The number of neighbours. It is lowered to g if the gallery is smaller.

    Returns:
        The neighbours' cosines [q, k] and their rows in the gallery [q, k], best first.
    """
    k = min(k, len(gallery))
    cosines, rows = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.intp)
    for query, scores in enumerate(similarity_rows(queries, gallery)):
        top = np.argpartition(scores, -k)[-k:]
        rows[query] = top[np.lexsort((top, -scores[top]))]
        cosines[query] = scores[rows[query]]
    return cosines, rows


def approximate_nearest(
    queries: np.ndarray, gallery: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Does what `nearest` does, but searches only the nearest cells of a FAISS inverted file.

    Where those cells hold fewer than k rows, the rest of the result has row −1.
    """
    import faiss

    cells = min(math.isqrt(len(gallery)), len(gallery) // MIN_CELL_SIZE)
    if cells <= MIN_CELLS_SEARCHED:
        return nearest(queries, gallery, k)
    index = faiss.index_factory(gallery.shape[1], f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(gallery)
    index.add(gallery)
    faiss.extract_index_ivf(index).nprobe = max(MIN_CELLS_SEARCHED, cells // 16)
    return index.search(queries, min(k, len(gallery)))
