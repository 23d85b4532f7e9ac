"""A frozen model's embedding of each image, which the cache keeps by the image's content.

So an image goes through a backbone once, whichever folder, split or run it later turns up in.
"""

import logging
import time
import uuid
import zipfile
from collections.abc import Callable
from contextlib import closing, suppress

import numpy as np

from dml import data
from dml.data import Split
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

    Attributes:
        is_known: Which of the images have an embedding, [n].
        values: The embeddings, float16 [n, d], with zeros for the others. d is 0 at first.
    """

    def __init__(self, key: object, images: Split) -> None:
        self._images, self._digests = images, images.images.digests()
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
        """
        if not len(rows := rows[~self.is_known[rows]]):
            return
        model, starts = open_model(), range(0, len(rows), IMAGES_AT_ONCE)

        def embed(start: int) -> np.ndarray:
            images = self._images.read(rows[start : start + IMAGES_AT_ONCE])
            return model.forward(images.astype(np.float32)).embedding

        done, written, written_at = 0, 0, time.monotonic()
        try:
            with closing(data.prefetched(embed, starts, model.threads)) as batches:
                for embeddings in batches:
                    if not np.isfinite(embeddings).all():
                        raise InputError(f"The teacher {model.net} gives NaN or infinite outputs.")
                    values = store.to_records(embeddings, None)["embedding"]
                    self._set(rows[done : done + len(values)], values)
                    done += len(values)
                    logs.count_progress(logger, activity, done, len(rows))
                    if time.monotonic() - written_at > SECONDS_BETWEEN_WRITES:
                        self._write(rows[written:done])
                        written, written_at = done, time.monotonic()
                    if should_stop():
                        break
        finally:
            self._write(rows[written:done])

    def _set(self, rows: np.ndarray, values: np.ndarray) -> None:
        if not self.values.shape[1]:
            self.values = np.zeros((len(self.values), values.shape[1]), np.float16)
        self.values[rows], self.is_known[rows] = values, True

    def _write(self, rows: np.ndarray) -> None:
        if self._folder and len(rows):
            with atomic_write(self._folder / f"{uuid.uuid4().hex}.npz") as file:
                np.savez(file, digests=self._digests[rows], values=self.values[rows])
