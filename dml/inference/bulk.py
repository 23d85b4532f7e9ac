"""Runs a model over any number of image files, a shard at a time, here or on a pool of workers.

Each shard's results go into a file, so memory does not grow with the images. With a pool, those
files lie in the cache until the pass has ended, and the same command goes on from them.
"""

import contextlib
import functools
import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from dml import data
from dml.data.batching.pool import Pool
from dml.data.cache.folder import atomic_write, cache_path
from dml.data.sources.listing import Listing, opened
from dml.data.sources.scan import report_unreadable
from dml.errors import InputError, TrainingError
from dml.inference.inputs import BATCH_SIZE
from dml.inference.labelling import Labelling
from dml.inference.model import Model
from dml.system import logs
from dml.system.scratch import scratch_folder

logger = logging.getLogger(__name__)

FORMAT = 1  # part of every key, so that another format never reads these files
SHARD_IMAGES = 256

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Shard:
    """The readable images of a shard, with their answers or their embeddings [images, d]."""

    paths: list[str]
    answers: list[dict[str, Any]]
    embeddings: np.ndarray


@dataclass(frozen=True)
class Question:
    """What is asked of each image: its answer, or without a `labelling` its embedding."""

    labelling: Labelling | None = None
    template: bool = False


@contextlib.contextmanager
def finished_pass(
    model: Model, listing: Listing, question: Question, pool: Pool | None
) -> Iterator[Callable[[], Iterator[Shard]]]:
    """Runs the model, and gives a function that yields the shards in the order of the images.

    Raises:
        InputError: Too many of the images are unreadable.
    """
    paths = listing.paths
    numbers = range(-(-len(paths) // SHARD_IMAGES))
    with _folder(model, listing, question, pool) as folder:
        files = [folder / f"{_key(listing, number) if pool else number}.npz" for number in numbers]
        missing = [number for number in numbers if not files[number].exists()]
        if done := len(numbers) - len(missing):
            logger.info(f"{done:,} of {len(numbers):,} shards are done already.")
        start = functools.partial(_start, model, paths, question)
        results = pool.map(start, missing) if pool else ((n, start()(n)) for n in missing)
        with contextlib.closing(results):
            for count, (number, arrays) in enumerate(results, done + 1):
                if pool:
                    _check_unreadable(model, json.loads(arrays["errors"].tobytes()))
                with atomic_write(files[number]) as file:
                    np.savez(file, **arrays)
                seen = min(count * SHARD_IMAGES, len(paths))
                logs.count_progress(logger, f"Running {model.name}", seen, len(paths))
        skipped = {path: reason for file in files for path, reason in _text(file, "errors").items()}
        report_unreadable(
            {listing.name(p): r for p, r in skipped.items()}, len(paths), listing.origin
        )
        yield lambda: map(_read, files)


@contextlib.contextmanager
def _folder(
    model: Model, listing: Listing, question: Question, pool: Pool | None
) -> Iterator[Path]:
    """Gives a folder for the shards, which with a pool is that of this very command."""
    if not pool:
        with scratch_folder() as folder:
            yield folder
        return
    command = [FORMAT, model.digest(), question, listing.arguments]
    folder = cache_path("shards", hashlib.sha256(ascii(command).encode()).hexdigest()[:32])
    with filelock.FileLock(folder.with_suffix(".lock")):
        yield folder
        shutil.rmtree(folder, ignore_errors=True)


def _check_unreadable(model: Model, errors: dict[str, str]) -> None:
    """A worker's missing mount must not pass for broken files, which would be skipped."""
    for path, reason in errors.items():
        with contextlib.suppress(InputError):
            model.preprocessing.load_file(opened(path))
            raise TrainingError(
                f"A worker cannot read an image that this machine can: {reason} Every node must "
                "see the images at the same paths."
            )


def _rows(number: int) -> slice:
    return slice(number * SHARD_IMAGES, (number + 1) * SHARD_IMAGES)


def _key(listing: Listing, number: int) -> str:
    """Changes with any of the shard's files."""
    stamps = map(listing.stamp, listing.paths[_rows(number)])
    return hashlib.sha256(b"".join(stamps)).hexdigest()[:32]


def _start(model: Model, paths: Sequence[str], question: Question) -> Callable[[int], Arrays]:
    return lambda number: _computed(model, paths[_rows(number)], question)


def _computed(model: Model, paths: Sequence[str], question: Question) -> Arrays:
    errors: dict[str, str] = {}

    def read(start: int) -> list[np.ndarray]:
        images = []
        for path in paths[start : start + BATCH_SIZE]:
            try:
                images.append(model.preprocessing.load_file(opened(path)))
            except InputError as error:
                errors[path] = str(error).replace("the given bytes", path)
        return images

    answers, embeddings = [], []
    with contextlib.closing(data.prefetched(read, range(0, len(paths), BATCH_SIZE))) as batches:
        for images in map(np.stack, filter(None, batches)):
            if question.labelling:
                answers += model.answer_prepared(images, question.labelling)
            else:
                embeddings += list(model.embed_prepared(images, question.template))
    model.check_finite(rows := np.array(embeddings, np.float32))
    texts = {"paths": [path for path in paths if path not in errors], "answers": answers}
    as_json = texts | {"errors": {path: errors[path] for path in paths if path in errors}}
    arrays = {key: np.frombuffer(json.dumps(x).encode(), np.uint8) for key, x in as_json.items()}
    return arrays | {"embeddings": rows}


def _text(file: Path, key: str) -> Any:
    with np.load(file) as arrays:
        return json.loads(arrays[key].tobytes())


def _read(file: Path) -> Shard:
    with np.load(file) as arrays:
        return Shard(_text(file, "paths"), _text(file, "answers"), arrays["embeddings"])
