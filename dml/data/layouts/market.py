"""Market-1501 and the sets that copy it: `bounding_box_train/0002_c1s1_000451_03.jpg`.

Its test identities are not among the training ones, so they make no test split.
"""

import logging
import re
from pathlib import Path

from dml.data.files import subfolders, walk
from dml.data.layouts import tfrecords
from dml.data.records import read_records
from dml.data.scan import scan
from dml.data.subset import Subset, Subsets
from dml.errors import InputError

logger = logging.getLogger(__name__)

TRAIN, QUERY, GALLERY = tfrecords.MARKET_TRAIN, "query", "bounding_box_test"
IDENTITY = re.compile(r"(-?\d+)_c\d", re.I)


def recognises(path: Path) -> bool:
    return path.is_dir() and _training_folder(path) is not None


def read(source: str) -> Subsets:
    folder = _training_folder(Path(source)) or Path(source)
    paths, names, junk = [], [], 0
    for path in walk(folder):
        if not (match := IDENTITY.match(Path(path).name)):
            raise InputError(
                f"{path} is not named by identity and camera, as 0002_c1s1_000451_03.jpg is. "
                "Rename or remove it."
            )
        if int(match[1]) == -1:
            junk += 1
        else:
            paths.append(path)
            names.append(match[1])
    if junk:
        logger.info(f"Leaving out {junk:,} junk images, of identity -1, in {folder}.")
    if not paths:
        raise InputError(f"There are no images in {folder}. Unpack the data set again.")
    return {"train": scan(folder, paths, names)}


def has(root: Path, split: str) -> bool:
    return root.is_dir() and bool(_folder(root, split) or tfrecords.named(root, split))


def stored(root: Path, split: str) -> Subset:
    """All images of a split, junk too, from its folder or else its records."""
    if (folder := _folder(root, split)) and (paths := list(walk(folder))):
        return scan(folder, paths, [Path(path).name.partition("_")[0] for path in paths])
    if files := tfrecords.named(root, split):
        return read_records(files)
    raise InputError(
        f"{root} has no images in {split}/ or {split}.tfrecord, which Market-1501's layout needs."
    )


def _training_folder(root: Path) -> Path | None:
    return root if root.name.lower() == TRAIN else _folder(root, TRAIN)


def _folder(root: Path, split: str) -> Path | None:
    return next((folder for folder in subfolders(root) if folder.name.lower() == split), None)
