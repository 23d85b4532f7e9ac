"""Decode every image file before training, and remember what was found."""

import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from dml import logs
from dml.data.cache import cache_path, writing
from dml.data.files import walk
from dml.data.images import decode, is_grey
from dml.data.labels import class_names
from dml.data.subset import Subset
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

# `stamp` hashes a file's path, size and time, and `digest` its bytes. Unreadable files have size 0.
FACTS = np.dtype([("stamp", "V16"), ("digest", "V16"), ("size", "<i4", 2), ("grey", "?")])
CHUNK = 256  # files in flight, so that memory does not grow with the folder


@dataclass(frozen=True)
class Scanned:
    """What a store of encoded images knows from a row of FACTS for each."""

    facts: np.ndarray

    def __len__(self) -> int:
        return len(self.facts)

    def sizes(self) -> np.ndarray:
        return self.facts["size"]

    def grey(self) -> bool:
        return bool(self.facts["grey"].all())

    def digest(self) -> bytes:
        return hashlib.sha256(self.facts["digest"].tobytes()).digest()


@dataclass(frozen=True)
class Files(Scanned):
    """Readable image files."""

    paths: Sequence[str]

    def name(self, index: int) -> str:
        return self.paths[index]

    def raw(self, index: int) -> Path:
        return Path(self.paths[index])


def scan(origin: Path, paths: Sequence[str], names: Sequence[str], key: str = "") -> Subset:
    """The readable ones among `paths`, which were found in `origin` and have classes `names`.

    `key` tells apart the lists that share an origin, so that each is remembered.
    """
    classes = class_names(names, origin)
    memo = cache_path("scans", f"{_hash(os.fsencode(f'{origin}{key}')).hex()}.1.npy")
    facts, problems = _facts(origin, paths, memo)
    readable = facts["size"][:, 0] > 0
    skipped = {os.path.relpath(paths[row], origin): problems[row] for row in sorted(problems)}
    report(skipped, len(paths), origin)
    files = Files(facts[readable], list(compress(paths, readable)))
    return Subset(files, classes[readable], np.arange(len(files)), skipped)


def find_images(paths: Sequence[str | Path]) -> list[Path]:
    """Each file in `paths`, which must be readable, and the readable images below each folder."""
    if not paths:
        raise InputError("No images were given. Name an image file or a folder.")
    found, searched, folders = [], [], []
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise InputError(f"{path} does not exist. Name an image file or a folder.")
        if not path.is_dir():
            decode(path, at_least=1)
            found.append(path)
        elif images := list(walk(path)):
            found += map(Path, images)
            searched += images
            folders.append(str(path.absolute()))
        else:
            raise InputError(f"There are no images in {path} or below it. Check the path.")
    if not searched:
        return found
    origin = Path(os.path.commonpath(folders))
    part = scan(origin, searched, [""] * len(searched), key=repr(folders))
    bad = set(map(Path, set(searched) - {part.reader.name(row) for row in range(len(part))}))
    return [path for path in found if path not in bad]


def report(skipped: Mapping[str, str], total: int, origin: object) -> None:
    """Name the unreadable images, and refuse so many that something else must be wrong."""
    if not (bad := list(skipped)):
        return
    if len(bad) > min(total / 2, max(10, total / 10)):
        raise InputError(
            f"{len(bad)} of the {total} images in {origin} cannot be read: {format_list(bad)}. "
            f"{skipped[bad[0]]} Check that they are complete, and convert other formats to PNG."
        )
    listed = f"{format_list(bad, 20)}. {skipped[bad[0]]}"
    logger.info(f"Skipping {len(bad)} unreadable of {total} images in {origin}: {listed}")


def workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(8, os.cpu_count() or 1))


def _facts(origin: Path, paths: Sequence[str], memo: Path) -> tuple[np.ndarray, dict[int, str]]:
    """A row of FACTS for each path, and what is wrong with the unreadable ones."""
    known = _recall(memo)
    rows = {seen: row for row, seen in enumerate(known["stamp"].tolist())}
    facts = np.zeros(len(paths), FACTS)
    todo = []
    for index, path in enumerate(paths):
        if (row := rows.get(stamp(path))) is None:
            todo.append(index)
        else:
            facts[index] = known[row]
    problems = {}

    def check(index: int) -> None:
        try:  # the stamp comes first, so that a file written meanwhile is checked again
            facts[index] = stamp(paths[index]), *examine(Path(paths[index]))
        except (OSError, InputError) as error:
            problems[index] = str(error)

    if len(todo) >= 10_000:
        logger.log(
            logs.PROGRESS,
            f"Checking {len(todo):,} images in {origin}. The next start will be quicker.",
        )
    with workers() as pool:
        for start in range(0, len(todo), CHUNK):
            list(pool.map(check, todo[start : start + CHUNK]))
    if facts["size"][todo].any():
        # Failures are not remembered: a repaired permission changes neither size nor time.
        # An unwritable cache only costs time.
        with suppress(InputError), writing(memo) as file:
            np.save(file, facts[facts["size"][:, 0] > 0])
    return facts, problems


def _recall(memo: Path) -> np.ndarray:
    with suppress(OSError, ValueError, EOFError):
        return np.load(memo, allow_pickle=False)
    return np.zeros(0, FACTS)


def examine(source: Path | bytes) -> tuple[bytes, tuple[int, int], bool]:
    """An image's FACTS, but for the stamp."""
    image, size = decode(source, at_least=64)
    grey = image.mode == "L" or is_grey(np.asarray(image))
    if isinstance(source, bytes):
        return _hash(source), size, grey
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:16], size, grey


def stamp(path: str) -> bytes:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return b""
    return _hash(os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}"))


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]
