"""A TFRecord file, or a folder of them with the split in each name or in a folder above."""

import logging
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from dml.data.files import entries, subfolders
from dml.data.records import read_records
from dml.data.subset import SPLIT_NAMES, Subsets
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

SHARD = re.compile(r"\d{3,}-of-(\d{3,})")
NAME = re.compile(rf"(\.(tfrecords?|tfrec|records?)|{SHARD.pattern})(\.gz|\.gzip)?$", re.I)
MARKET_TRAIN = "bounding_box_train"


def recognises(path: Path) -> bool:
    return bool(_files(path))


def recognises_market(path: Path) -> bool:
    """The original DML code's records, of which only the training identities are classes."""
    return (path.is_dir() or not SHARD.search(path.name)) and bool(named(path, MARKET_TRAIN))


def read(source: str) -> Subsets:
    root = Path(source)
    if root.is_file():
        return {"train": read_records([root])}
    splits: dict[str, list[Path]] = {}
    for file in _files(root):
        words = re.findall("[a-z]+", str(file.relative_to(root)).lower())
        found = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
        if len(found) > 1:
            raise InputError(f"{file} is named like several splits. Rename it.")
        splits.setdefault(found.pop() if found else "", []).append(file)
    if list(splits) == [""]:
        splits = {"train": splits[""]}
    if others := [file.name for file in splits.pop("", [])]:
        logger.info(
            f"Ignoring {format_list(others)} in {root}: the name has no train, validation or test."
        )
    return {split: read_records(_complete(files)) for split, files in splits.items()}


def read_market(source: str) -> Subsets:
    part = read_records(named(Path(source), MARKET_TRAIN))
    if (junk := part.names == "-1").all():
        raise InputError(f"All training images in {source} are junk, of identity -1.")
    if junk.any():
        logger.info(f"Leaving out {junk.sum():,} junk images, of identity -1, in {source}.")
    return {"train": replace(part.where(~junk), skipped=part.skipped)}


def named(folder: Path, split: str) -> list[Path]:
    """`{split}.tfrecord` in `folder`, or its shards. Empty if there is neither."""
    start = re.compile(rf"{re.escape(split)}(\.|[-_]\d)", re.I)
    return _complete([file for file in _files(folder) if start.match(file.name)])


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if NAME.search(path.name) else []
    folders = [path, *(f for f in subfolders(path) if f.name.lower() in SPLIT_NAMES)]
    return [Path(e) for f in folders for e in entries(f) if NAME.search(e.name) and e.is_file()]


def _complete(files: list[Path]) -> list[Path]:
    """`files`, provided that no shard is missing and no file is there both packed and unpacked."""
    if twice := {f.with_suffix("") for f in files if f.suffix in (".gz", ".gzip")} & set(files):
        raise InputError(f"{min(twice)} is also there gzipped. Keep only one of the two.")
    shards = Counter(
        (file.with_name(SHARD.sub(r"*-of-\1", file.name)), int(match[1]))
        for file in files
        if (match := SHARD.search(file.name))
    )
    for (pattern, expected), count in shards.items():
        if count < expected:
            raise InputError(f"{pattern} has {count} of its {expected} shards. Copy the others.")
    return files
