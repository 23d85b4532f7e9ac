"""Checks image files before training, by decoding each one once.

So a damaged file is found before the first step and not hours later. The results are kept in the
cache, and a file with the same path, size and times is not decoded again.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from dml.data.batching.prefetch import in_parts
from dml.data.cache.folder import atomic_write, cache_path
from dml.data.images.decoding import sheared_reason
from dml.data.images.metadata import (
    FORMAT,
    blank_metadata,
    file_digest,
    file_stamp,
    inspect_image,
    is_readable,
    short_hash,
)
from dml.data.sources.labels import class_names
from dml.data.sources.listing import list_files
from dml.data.sources.readers import ImageReader
from dml.data.subset import Subset
from dml.data.versions.rules import NEWEST, Rules
from dml.errors import DataChanged, InputError, format_list

logger = logging.getLogger(__name__)

FILES_AT_ONCE = 16


@dataclass(frozen=True)
class FileReader(ImageReader):
    """Reads images from files of their own, which a scan has found readable."""

    metadata: np.ndarray
    paths: Sequence[str]

    def name(self, index: int) -> str:
        return self.paths[index]

    def raw(self, index: int) -> Path:
        if self.has_changed(index):
            raise DataChanged(f"{self.paths[index]} is gone or has changed, since it was checked.")
        return Path(self.paths[index])

    def has_changed(self, index: int) -> bool:
        path, known = self.paths[index], self.metadata[index]
        if _stamp(path) == known["stamp"].tobytes():
            return False
        try:  # it may only have been touched
            return file_digest(Path(path)) != known["digest"].tobytes()
        except OSError:
            return True


def scan(
    origin: Path, paths: Sequence[str], names: Sequence[str], key: str = "", rules: Rules = NEWEST
) -> Subset:
    """Returns the readable ones of some image files, in their order, and reports the others.

    Args:
        origin: The folder in which the files were found. Messages name them from there.
        names: The class name of each file.
        key: Tells apart several lists of one `origin`, so that the cache keeps a result for each.
        rules: Say whether a sheared file is unreadable.

    Raises:
        InputError: Too many of the files are unreadable.
    """
    images = readable(origin, paths, names, key, rules)
    report_unreadable(images.skipped, len(paths), origin)
    return images


def readable(
    origin: Path, paths: Sequence[str], names: Sequence[str], key: str = "", rules: Rules = NEWEST
) -> Subset:
    """Does as `scan`, but only lists the unreadable files, however many they are."""
    classes = class_names(names, origin)
    cache_key = short_hash(os.fsencode(f"{origin}{key}")).hex()
    cache_file = cache_path("scans", f"{cache_key}.{FORMAT}.npy")
    metadata, errors = _cached_metadata(paths, cache_file), {}

    def inspect(rows: np.ndarray) -> None:
        for row in rows.tolist():
            stamp = _stamp(paths[row])  # first, so that a file written meanwhile is checked again
            try:
                metadata[row] = inspect_image(Path(paths[row]))
                metadata["stamp"][row] = stamp
            except (OSError, InputError) as error:
                errors[row] = str(error)

    new_rows = np.flatnonzero(~is_readable(metadata))
    in_parts(inspect, new_rows, FILES_AT_ONCE, f"Checking the images in {origin}")
    is_good = is_readable(metadata)
    if is_good[new_rows].any():
        # Failures are not kept, because a repaired permission changes neither size nor time.
        with suppress(InputError), atomic_write(cache_file) as file:  # a lost scan only costs time
            np.save(file, metadata[is_good])
    if rules.skips_sheared:
        for row in np.flatnonzero(metadata["overlong"]).tolist():
            errors[row], is_good[row] = sheared_reason(paths[row]), False
    skipped = {os.path.relpath(paths[row], origin): errors[row] for row in sorted(errors)}
    reader = FileReader(metadata[is_good], list(compress(paths, is_good)))
    return Subset(reader, classes[is_good], np.arange(len(reader)), skipped)


def is_of_files(images: Subset) -> bool:
    """Returns whether each image is a file of its own, which a table can name."""
    return all(map(os.path.isfile, images.paths()))


def find_images(paths: Sequence[str | Path]) -> list[Path]:
    """Returns the image files that a command's PATH arguments stand for, in their order.

    A file must be readable. A folder stands for all images below it, and its unreadable ones are
    reported and left out.
    """
    listing = list_files(paths)
    if listing.tags:
        raise InputError("Of the commands that take images, only predict and embed read from S3.")
    unreadable, names = set(listing.in_folders), [""] * len(listing.in_folders)
    if listing.folders:
        read = scan(Path(listing.origin), listing.in_folders, names, key=repr(listing.folders))
        unreadable -= set(map(read.reader.name, read.rows))
    return [Path(image) for image in listing.paths if image not in unreadable]


def report_unreadable(skipped: Mapping[str, str], total: int, origin: object) -> None:
    """Logs which of `total` images are unreadable, or refuses so many that more must be wrong."""
    if not skipped:
        return
    names, first_reason = list(skipped), next(iter(skipped.values()))
    if len(names) > min(total / 2, max(10, total / 10)):
        raise InputError(
            f"{len(names)} of the {total} images in {origin} cannot be read: {format_list(names)}. "
            f"{first_reason} Check that they are complete, and convert other formats to PNG."
        )
    logger.info(
        f"Skipping {len(names)} unreadable of {total} images in {origin}: "
        f"{format_list(names, 20)}. {first_reason}"
    )


def _stamp(path: str) -> bytes:
    return file_stamp(path, with_change_time=True)


def _cached_metadata(paths: Sequence[str], cache_file: Path) -> np.ndarray:
    """Returns a row for each path, which is blank where the cache lacks it."""
    try:
        cached = np.load(cache_file, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        cached = blank_metadata(0)
    cached_rows = {stamp: row for row, stamp in enumerate(cached["stamp"].tolist())}
    metadata = blank_metadata(len(paths))
    for row, path in enumerate(paths):
        if cached_rows and (stamp := _stamp(path)) in cached_rows:
            metadata[row] = cached[cached_rows[stamp]]
    return metadata
