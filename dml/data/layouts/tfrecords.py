"""The layout of TFRecords: one file, or a folder in which names or subfolders give the splits."""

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

SHARD = re.compile(r"\d{3,}-of-(?P<count>\d{3,})")
FILE_NAME = re.compile(rf"(\.(tfrecords?|tfrec|records?)|{SHARD.pattern})(\.gz|\.gzip)?$", re.I)
MARKET_TRAIN = "bounding_box_train"


def recognises(path: Path) -> bool:
    """Returns whether `path` is named like a TFRecord file, or is a folder with such files."""
    return bool(_record_files(path))


def recognises_market(path: Path) -> bool:
    """Returns whether `path` has Market-1501's training records, as the original DML code's do."""
    is_one_shard = not path.is_dir() and SHARD.search(path.name)
    return not is_one_shard and bool(named(path, MARKET_TRAIN))


def read(source: str) -> Subsets:
    """Reads the records of each split. If no file names a split, all are training data."""
    root = Path(source)
    if root.is_file():
        return {"train": read_records([root])}
    files_by_split: dict[str, list[Path]] = {}
    other_files = []
    for file in _record_files(root):
        words = re.findall("[a-z]+", str(file.relative_to(root)).lower())
        splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
        if len(splits) > 1:
            raise InputError(f"{file} is named like several splits. Rename it.")
        if splits:
            files_by_split.setdefault(splits.pop(), []).append(file)
        else:
            other_files.append(file)
    if other_files and not files_by_split:
        files_by_split["train"] = other_files
    elif other_files:
        names = format_list([file.name for file in other_files])
        logger.info(f"Ignoring {names} in {root}: the name has no train, validation or test.")
    subsets = {}
    for split, files in files_by_split.items():
        _require_complete(files)
        subsets[split] = read_records(files)
    return subsets


def read_market(source: str) -> Subsets:
    """Reads Market-1501's training records, without the junk images of identity -1."""
    subset = read_records(named(Path(source), MARKET_TRAIN))
    is_junk = subset.names == "-1"
    if is_junk.all():
        raise InputError(f"All training images in {source} are junk, of identity -1.")
    if is_junk.any():
        logger.info(f"Leaving out {is_junk.sum():,} junk images, of identity -1, in {source}.")
    return {"train": replace(subset.where(~is_junk), skipped=subset.skipped)}


def named(folder: Path, split: str) -> list[Path]:
    """Returns `{split}.tfrecord` in `folder`, or all its shards, or nothing if there is neither."""
    prefix = re.compile(rf"{re.escape(split)}(\.|[-_]\d)", re.I)
    files = [file for file in _record_files(folder) if prefix.match(file.name)]
    _require_complete(files)
    return files


def _record_files(path: Path) -> list[Path]:
    """Returns the TFRecord files in a folder and its split folders, or `path` if it is one."""
    if not path.is_dir():
        return [path] if FILE_NAME.search(path.name) else []
    split_folders = [folder for folder in subfolders(path) if folder.name.lower() in SPLIT_NAMES]
    return [
        Path(entry)
        for folder in (path, *split_folders)
        for entry in entries(folder)
        if FILE_NAME.search(entry.name) and entry.is_file()
    ]


def _require_complete(files: list[Path]) -> None:
    """Refuses files among which a shard is missing, or one is there both plain and gzipped."""
    unpacked_names = {file.with_suffix("") for file in files if file.suffix in (".gz", ".gzip")}
    if duplicates := unpacked_names & set(files):
        raise InputError(f"{min(duplicates)} is also there gzipped. Keep only one of the two.")
    shard_counts = Counter(
        (file.with_name(SHARD.sub(r"*-of-\g<count>", file.name)), int(match["count"]))
        for file in files
        if (match := SHARD.search(file.name))
    )
    for (pattern, expected), count in shard_counts.items():
        if count < expected:
            raise InputError(f"{pattern} has {count} of its {expected} shards. Copy the others.")
