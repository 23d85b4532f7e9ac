"""Keeps what a teacher said of each image in the cache, as one memory-mapped array for each key.

An array is computed in chunks. Each is saved as soon as it is done, so a broken pass resumes, and
each has a lock, so workers that share a cache divide the work.
"""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import filelock
import numpy as np
from scipy.special import logsumexp

from dml import data
from dml.data.batching.pool import Pool
from dml.data.cache.folder import atomic_write, cache_path
from dml.errors import InputError
from dml.system import logs

logger = logging.getLogger(__name__)

FORMAT = 2  # part of every key, so that another format never reads these files
CHUNK_IMAGES = 64
KEPT_LOGITS = 100  # of each image

Compute = Callable[[np.ndarray], np.ndarray]  # from images' positions to a structured array


class StoredArray:
    """A record for each of `length` images. `key` is all that the records depend on, as JSON."""

    def __init__(self, key: object, length: int) -> None:
        self._folder, self._length = folder_of(key), length
        self._file = self._folder / "all.npy"
        self._starts = range(0, length, CHUNK_IMAGES)

    def missing(self) -> int:
        """Returns the number of records that are still to be computed."""
        return sum(len(self._rows(start)) for start in self._starts if not self._is_done(start))

    def completed(self, compute: Compute, activity: str = "", threads: int = 2) -> np.ndarray:
        """Computes the missing records, on several threads, and returns all as a mapped array.

        Its progress is shown under the name `activity`, if there is one.
        """
        if not self._file.exists():
            # First pass over the chunks that another worker is busy with, and then wait for them.
            for wait in (False, True):
                fill = partial(self._fill, compute=compute, wait=wait)
                with closing(data.prefetched(fill, self._starts, threads)) as done:
                    for count in done:
                        if activity and not wait:
                            logs.count_progress(logger, activity, count, self._length)
            self._merge()
        try:
            return np.load(self._file, mmap_mode="r")
        except (ValueError, EOFError) as error:
            raise InputError(f"{self._file} is damaged. Delete it, and start again.") from error

    def fill_on(self, pool: Pool, compute: Compute, activity: str) -> None:
        """Has a pool compute the missing chunks. `compute` is pickled."""
        missing, length = [s for s in self._starts if not self._is_done(s)], self._length

        def start() -> Callable[[int], np.ndarray]:
            return lambda first: compute(np.arange(first, min(first + CHUNK_IMAGES, length)))

        with closing(pool.map(start, missing)) as chunks:
            for count, (first, records) in enumerate(chunks, len(self._starts) - len(missing) + 1):
                with atomic_write(self._chunk(first)) as file:
                    np.save(file, records)
                logs.count_progress(logger, activity, min(count * CHUNK_IMAGES, length), length)

    def _fill(self, start: int, compute: Compute, wait: bool) -> int:
        """Saves one chunk if it is missing, and returns the number of images up to its end."""
        rows = self._rows(start)
        if not self._is_done(start):
            try:
                with self._lock(str(start)).acquire(blocking=wait):
                    if not self._is_done(start):
                        records = compute(rows)
                        with atomic_write(self._chunk(start)) as file:
                            np.save(file, records)
            except filelock.Timeout:
                pass
        return int(rows[-1]) + 1

    def _merge(self) -> None:
        with self._lock("all"):
            if not self._file.exists():
                header = np.lib.format.header_data_from_array_1_0(np.load(self._chunk(0)))
                with atomic_write(self._file) as file:
                    np.lib.format.write_array_header_1_0(file, header | {"shape": (self._length,)})
                    file.writelines(np.load(self._chunk(start)).data for start in self._starts)
            for start in self._starts:
                self._chunk(start).unlink(missing_ok=True)
                Path(self._lock(str(start)).lock_file).unlink(missing_ok=True)

    def _is_done(self, start: int) -> bool:
        """The chunk is looked for first, since it is deleted only after the whole file exists."""
        return self._chunk(start).exists() or self._file.exists()

    def _rows(self, start: int) -> np.ndarray:
        return np.arange(start, min(start + CHUNK_IMAGES, self._length))

    def _chunk(self, start: int) -> Path:
        return self._folder / f"{start}.npy"

    def _lock(self, name: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self._folder / f"{name}.lock")


def folder_of(key: object) -> Path:
    """Returns the cache's folder for a key, which is any JSON."""
    text = json.dumps([FORMAT, key], sort_keys=True)
    return cache_path("teachers", hashlib.sha256(text.encode()).hexdigest()[:32])


def to_records(embeddings: np.ndarray | None, logits: np.ndarray | None) -> np.ndarray:
    """Packs outputs into records whose size does not grow with the number of classes.

    Args:
        embeddings: [b, d]. They are kept as float16.
        logits: [b, classes]. The largest are kept with their classes. The rest are replaced by the
            one value that leaves them the same probability in all.
    """
    fields = {}
    if embeddings is not None:
        limit = np.finfo(np.float16).max
        fields["embedding"] = embeddings.clip(-limit, limit).astype(np.float16)
    if logits is not None:
        logits = logits.astype(np.float32)
        dropped = max(logits.shape[1] - KEPT_LOGITS, 0)
        order = np.argpartition(logits, dropped, axis=1)
        ordered = np.take_along_axis(logits, order, axis=1)
        rest = logsumexp(ordered[:, : dropped or 1], axis=1, keepdims=True) - np.log(dropped or 1)
        fields["classes"] = order[:, dropped:].astype(np.int32)
        fields["logits"], fields["rest"] = ordered[:, dropped:], rest.astype(np.float32)
    layout = [(name, values.dtype, values.shape[1:]) for name, values in fields.items()]
    records = np.empty(len(next(iter(fields.values()))), layout)
    for name, values in fields.items():
        records[name] = values
    return records


def logits_of(records: np.ndarray, classes: int) -> np.ndarray:
    """Returns the logits of some records, as float32 [b, classes]."""
    logits = np.repeat(records["rest"], classes, axis=1)
    np.put_along_axis(logits, records["classes"], records["logits"], axis=1)
    return logits
