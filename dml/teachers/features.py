"""A frozen model's embedding of each image, which the cache keeps by the image's content.

So an image goes through a backbone once, whichever folder, split or run it later turns up in.
"""

import logging
import time
import uuid
import zipfile
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial

import numpy as np

from dml import data
from dml.data import Split
from dml.data.batching.pool import Pool, shard_size
from dml.data.cache.folder import atomic_write
from dml.errors import InputError
from dml.system import logs
from dml.teachers import store
from dml.teachers.sources.base import OpenTeacher

logger = logging.getLogger(__name__)

IMAGES_AT_ONCE = 16
SECONDS_BETWEEN_WRITES = 15


class Features:
    """The embeddings of some images, as far as they have been computed.

    Args:
        key: All that an image's embedding depends on, as JSON. With None, nothing is cached.
        images: The images, prepared for the model.
        pool: The workers that compute them, if not this process.

    Attributes:
        is_known: Which of the images have an embedding, [n].
        values: The embeddings, float16 [n, d], with zeros for the others. d is 0 at first.
    """

    def __init__(self, key: object, images: Split, pool: Pool | None = None) -> None:
        self._images, self._digests, self._pool = images, images.images.digests(), pool
        self._folder = None if key is None else store.folder_of(["features", key])
        self.is_known = np.zeros(len(images), bool)
        self.values = np.zeros((len(images), 0), np.float16)
        digests = self._digests.tolist()
        for file in self._folder.glob("*.npz") if self._folder else []:
            # A damaged file only costs the time to compute its part again.
            with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(file) as part:
                places = {digest: place for place, digest in enumerate(part["digests"].tolist())}
                if rows := [row for row, digest in enumerate(digests) if digest in places]:
                    self._set(np.array(rows), part["values"][[places[digests[r]] for r in rows]])

    def compute(
        self,
        open_model: Callable[[], OpenTeacher],
        rows: np.ndarray,
        activity: str,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """Computes the missing embeddings among `rows` in their order, until it should stop.

        The model is opened only if any are missing. Progress is shown under the name `activity`.
        With a pool, `open_model` is pickled.
        """
        if not len(rows := rows[~self.is_known[rows]]):
            return
        unwritten, done, written_at = rows[:0], 0, time.monotonic()
        try:
            with closing(self._parts(open_model, rows)) as parts:
                for part, values in parts:
                    self._set(part, values)
                    unwritten, done = np.r_[unwritten, part], done + len(part)
                    logs.count_progress(logger, activity, done, len(rows))
                    if time.monotonic() - written_at > SECONDS_BETWEEN_WRITES:
                        self._write(unwritten)
                        unwritten, written_at = rows[:0], time.monotonic()
                    if should_stop():
                        break
        finally:
            self._write(unwritten)

    def _parts(
        self, open_model: Callable[[], OpenTeacher], rows: np.ndarray
    ) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
        """Yields some of the rows at a time, with their embeddings."""
        if not self._pool:
            yield from _embedded(open_model(), self._images, rows)
            return
        size = shard_size(len(rows))
        start = partial(_start_worker, open_model, self._images, rows, size)
        with closing(self._pool.map(start, range(0, len(rows), size))) as shards:
            for first, values in shards:
                yield rows[first : first + size], values

    def _set(self, rows: np.ndarray, values: np.ndarray) -> None:
        if not self.values.shape[1]:
            self.values = np.zeros((len(self.values), values.shape[1]), np.float16)
        self.values[rows], self.is_known[rows] = values, True

    def _write(self, rows: np.ndarray) -> None:
        if self._folder and len(rows):
            with atomic_write(self._folder / f"{uuid.uuid4().hex}.npz") as file:
                np.savez(file, digests=self._digests[rows], values=self.values[rows])


def _embedded(
    model: OpenTeacher, images: Split, rows: np.ndarray
) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
    def embed(start: int) -> tuple[np.ndarray, np.ndarray]:
        part = rows[start : start + IMAGES_AT_ONCE]
        embeddings = model.forward(images.read(part).astype(np.float32)).embedding
        if not np.isfinite(embeddings).all():
            raise InputError(f"The teacher {model.net} gives NaN or infinite outputs.")
        return part, store.to_records(embeddings, None)["embedding"]

    return data.prefetched(embed, range(0, len(rows), IMAGES_AT_ONCE), model.threads)


def _start_worker(
    open_model: Callable[[], OpenTeacher], images: Split, rows: np.ndarray, size: int
) -> Callable[[int], np.ndarray]:
    model = open_model()
    return lambda first: np.vstack([x for _, x in _embedded(model, images, rows[first:][:size])])
