"""TFRecord files as a random-access index, which is built once for each file."""

import gzip
import logging
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dml import logs
from dml.data import examples
from dml.data.cache import cache_path, writing
from dml.data.images import decode
from dml.data.labels import class_names, typed
from dml.data.scan import FACTS, Scanned, examine, report, stamp, workers
from dml.data.subset import Subset
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

IMAGE, FILENAME = "image/encoded", "image/filename"
LABELS = ("image/label", "image/class/label")  # the original DML code's, and TF-Slim's
CHUNK = 32  # records in memory at once


@dataclass(frozen=True)
class Records(Scanned):
    """Readable records. `places` [n,3] holds each one's file, its number there and its offset."""

    given: Sequence[Path]
    unpacked: Sequence[Path]
    places: np.ndarray
    filenames: np.ndarray

    def name(self, index: int) -> str:
        file, number, _ = self.places[index]
        return self.filenames[index].decode(errors="replace") or f"{self.given[file]}[{number}]"

    def raw(self, index: int) -> bytes:
        file, _, offset = self.places[index]
        with _reading(self.unpacked[file]), self.unpacked[file].open("rb") as opened:
            return _bytes(examples.features(examples.record_at(opened, offset)), IMAGE)


class Record(NamedTuple):
    image: bytes  # still encoded
    label: str  # as it is stored, even -1
    filename: str  # empty if the record has none


def iter_records(path: Path) -> Iterator[Record]:
    """Every record of one file, in order, whether or not its image can be decoded."""
    return (record for _, record in _with_offsets(path))


def read_records(paths: Sequence[Path]) -> Subset:
    """The readable images of `paths` in record order. Class names are the raw labels, even -1."""
    unpacked, indexes = [], []
    for path in paths:
        with _reading(path):
            unpacked.append(_unpacked(path))
            indexes.append(_recall(path) or _index(path))
    facts, offsets, names, filenames = map(np.concatenate, zip(*indexes, strict=True))
    where = format_list(paths, 1)
    if not len(facts):
        raise InputError(f"There are no records in {where}. Write or copy them again.")
    counts = [len(index[0]) for index in indexes]
    numbers = np.concatenate([np.arange(count) for count in counts])
    places = np.stack([np.repeat(np.arange(len(paths)), counts), numbers, offsets], axis=1)

    every = Records(facts, paths, unpacked, places, filenames)
    good = facts["size"][:, 0] > 0
    skipped = {every.name(row): _problem(every.raw(row)) for row in np.flatnonzero(~good).tolist()}
    report(skipped, len(facts), where)
    store = Records(facts[good], paths, unpacked, places[good], filenames[good])
    return Subset(store, class_names(names[good], where), np.arange(len(store)), skipped)


def _unpacked(path: Path) -> Path:
    with path.open("rb") as file:
        start = file.read(examples.HEADER.size)
    if not start or examples.starts_with_record(start):
        return path
    copy = cache_path("unpacked", f"{stamp(str(path)).hex()}.tfrecord")
    if not copy.exists():
        if not start.startswith(b"\x1f\x8b"):
            raise ValueError("it is not a TFRecord file, either plain or gzipped")
        logger.log(logs.PROGRESS, f"Unpacking {path} to {copy.parent}, once.")
        # A read error would pass for a fault of the cache, so it is raised as another type.
        with gzip.open(path) as packed, writing(copy) as file:
            try:
                shutil.copyfileobj(packed, file)
            except gzip.BadGzipFile as error:
                raise ValueError(error) from error
    return copy


def _memo(path: Path) -> Path:
    return cache_path("scans", f"{stamp(str(path)).hex()}.1.npz")


def _recall(path: Path) -> list[np.ndarray] | None:
    with (
        suppress(OSError, ValueError, EOFError, zipfile.BadZipFile),
        _memo(path).open("rb") as file,
    ):
        return list(np.load(file, allow_pickle=False).values())
    return None


def _with_offsets(path: Path) -> Iterator[tuple[int, Record]]:
    with _reading(path), _unpacked(path).open("rb") as file:
        for number, (offset, example) in enumerate(examples.records(file)):
            features = examples.features(example)
            label = _label(features, f"Record {number:,} of {path}")
            filename = _bytes(features, FILENAME).decode(errors="replace")
            yield offset, Record(_bytes(features, IMAGE), label, filename)


def _index(path: Path) -> list[np.ndarray]:
    """The facts, offset, class name and file name of every record."""
    memo = _memo(path)  # before reading, so that a file written meanwhile is checked again
    if path.stat().st_size >= 2**26:
        logger.log(logs.PROGRESS, f"Checking the images in {path}. The next start will be quicker.")
    facts, offsets, labels, filenames = [np.zeros(0, FACTS)], [], [], []
    records = _with_offsets(path)
    with workers() as pool:
        while chunk := dict(islice(records, CHUNK)):
            offsets += list(chunk)
            labels += [record.label for record in chunk.values()]
            filenames += [record.filename.encode()[-1024:] for record in chunk.values()]
            facts.append(np.array(list(pool.map(_facts, chunk.values())), FACTS))
    names = class_names(labels, path)
    index = [np.concatenate(facts), np.array(offsets, np.int64), names, np.array(filenames, "S")]
    with suppress(InputError), writing(memo) as file:  # an unwritable cache only costs time
        np.savez(file, *index)
    return index


def _label(features: dict[str, bytes], where: str) -> str:
    key = next((key for key in LABELS if key in features), None)
    if IMAGE not in features or key is None:
        raise InputError(
            f"{where} has the keys [{format_list(sorted(features), 8)}]. "
            f"Write it with {IMAGE}, and {' or '.join(LABELS)}."
        )
    if len(labels := examples.values(features[key])) != 1:
        raise InputError(f"{where} has {len(labels)} values in {key}. Give one label per image.")
    return typed(labels[0].decode() if isinstance(labels[0], bytes) else str(labels[0]))


def _bytes(features: dict[str, bytes], key: str) -> bytes:
    return next((v for v in examples.values(features.get(key, b"")) if isinstance(v, bytes)), b"")


def _facts(record: Record) -> tuple[object, ...]:
    with suppress(InputError):
        return b"", *examine(record.image)
    return b"", b"", (0, 0), False


def _problem(image: bytes) -> str:
    try:
        decode(image, at_least=1)
    except InputError as error:
        return str(error)
    return "It was unreadable when the file was first checked."


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, ValueError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"Cannot read {path}: {reason}. Copy or write the file again.") from error
