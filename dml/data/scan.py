"""Decode every image file before training, and remember what was found."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from dml.data.cache import cache_path, writing
from dml.data.images import decode, is_grey
from dml.data.stores import Part, Say
from dml.errors import InputError, some

# `stamp` hashes a file's path, size and time, and `digest` its bytes. Unreadable files have size 0.
FACTS = np.dtype([("stamp", "V16"), ("digest", "V16"), ("size", "<i4", 2), ("grey", "?")])
CHUNK = 256  # files in flight, so that memory does not grow with the folder


@dataclass(frozen=True)
class Files:
    """Readable image files, with a row of FACTS for each."""

    paths: Sequence[str]
    facts: np.ndarray

    def __len__(self) -> int:
        return len(self.paths)

    def name(self, index: int) -> str:
        return self.paths[index]

    def raw(self, index: int) -> Path:
        return Path(self.paths[index])

    def sizes(self) -> np.ndarray:
        return self.facts["size"]

    def grey(self) -> bool:
        return bool(self.facts["grey"].all())

    def digest(self) -> bytes:
        return hashlib.sha256(self.facts["digest"].tobytes()).digest()


def scan(origin: Path, paths: Sequence[str], names: Sequence[str], say: Say) -> Part:
    """The readable ones among `paths`, which were found in `origin` and have classes `names`."""
    facts = _facts(origin, paths, say)
    readable = facts["size"][:, 0] > 0
    bad = [os.path.relpath(path, origin) for path in compress(paths, ~readable)]
    if len(bad) > min(len(paths) / 2, max(10, len(paths) / 10)):
        raise InputError(
            f"{len(bad)} of the {len(paths)} images in {origin} cannot be read: {some(bad)}. "
            "Check that they are complete and readable, and convert other formats to JPEG or PNG."
        )
    if bad:
        say(f"Skipping {len(bad)} unreadable of {len(paths)} images in {origin}: {some(bad, 20)}.")
    files = Files(list(compress(paths, readable)), facts[readable])
    return Part.whole(files, np.array(names)[readable])


def _facts(origin: Path, paths: Sequence[str], say: Say) -> np.ndarray:
    memo = cache_path("scans", f"{_hash(os.fsencode(origin)).hex()}.1.npy")
    known = _recall(memo)
    rows = {stamp: row for row, stamp in enumerate(known["stamp"].tolist())}
    facts = np.zeros(len(paths), FACTS)
    todo = []
    for index, path in enumerate(paths):
        stamp = _stamp(path)
        if stamp in rows:
            facts[index] = known[rows[stamp]]
        else:
            todo.append(index)

    def examine(index: int) -> None:
        with suppress(OSError, InputError):
            facts[index] = _examine(paths[index])

    if len(todo) >= 10_000:
        say(f"Checking {len(todo):,} images in {origin}. The next start will be quicker.")
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(todo), CHUNK):
            list(pool.map(examine, todo[start : start + CHUNK]))
    if facts["size"][todo].any():
        # Failures are not remembered: a repaired permission changes neither size nor time.
        # An unwritable cache only costs time.
        with suppress(InputError), writing(memo) as file:
            np.save(file, facts[facts["size"][:, 0] > 0])
    return facts


def _recall(memo: Path) -> np.ndarray:
    with suppress(OSError, ValueError, EOFError):
        return np.load(memo, allow_pickle=False)
    return np.zeros(0, FACTS)


def _examine(path: str) -> tuple[bytes, bytes, tuple[int, int], bool]:
    stamp = _stamp(path)  # before reading, so that a file written meanwhile is checked again
    image, size = decode(Path(path), at_least=64)
    grey = image.mode == "L" or is_grey(np.asarray(image))
    with Path(path).open("rb") as file:
        return stamp, hashlib.file_digest(file, "sha256").digest()[:16], size, grey


def _stamp(path: str) -> bytes:
    try:
        status = Path(path).stat()
    except OSError:
        return b""
    return _hash(os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}"))


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]
