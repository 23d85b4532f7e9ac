"""Time and memory of scoring at Market-1501's size, and at ten times its gallery.

Usage: python benchmarks/retrieval.py      (Linux, on an otherwise idle machine)
"""

import multiprocessing
import resource
import time

import numpy as np

from dml.evaluation.protocols.retrieval import rank
from dml.evaluation.similarity import l2_normalise

QUERIES, GALLERY, WIDTH, IDENTITIES, CAMERAS = 3368, 19_732, 1024, 750, 6


def draw(count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random embeddings are the slowest case: nearly every rival beats some match."""
    embeddings = np.empty((count, WIDTH), np.float32)
    for block in np.array_split(embeddings, count // 1000):
        block[:] = l2_normalise(random.standard_normal(block.shape, np.float32))
    return embeddings, random.integers(IDENTITIES, size=count), random.integers(CAMERAS, size=count)


def measure(size: int) -> None:
    random = np.random.default_rng(0)
    queries, query_ids, query_cameras = draw(QUERIES, random)
    gallery, gallery_ids, gallery_cameras = draw(size, random)
    began, used = time.monotonic(), time.process_time()
    rank(queries, query_ids, gallery, gallery_ids, query_cameras, gallery_cameras)
    seconds, cpu = time.monotonic() - began, time.process_time() - used
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"{QUERIES:,} x {size:,}: {seconds:.1f} s ({cpu:.1f} s of CPU), peak {peak / 1e6:,.0f} MB, "
        f"of which embeddings {(queries.nbytes + gallery.nbytes) / 1e6:,.0f} MB"
    )


if __name__ == "__main__":
    for size in (GALLERY, 10 * GALLERY):  # a process each, since the peak never falls
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(size,))
        process.start()
        process.join()
