"""Reads a run's unlabelled images: any folder of images, or the training split of any source."""

import hashlib
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dml.data.files import subfolders, walk
from dml.data.images import Preprocessing
from dml.data.layouts import folders, locate, npz
from dml.data.scan import scan
from dml.data.seeds import stream
from dml.data.split import Split
from dml.data.subset import SPLIT_NAMES, Subset
from dml.errors import InputError

logger = logging.getLogger(__name__)


class Unlabelled(NamedTuple):
    """The unlabelled images of a run.

    Attributes:
        source: Their absolute path, or a data set's name.
        split: The images, all of one class whose name is empty.
        digest: A hash of their content, by which a resumed run notices that they have changed.
    """

    source: str
    split: Split
    digest: str


def read(
    source: str, preprocessing: Preprocessing, held_out: list[Subset], limit: int | None = None
) -> Unlabelled:
    """Reads the images of a source, without its labels and its validation and test splits.

    Args:
        source: A folder of images in any arrangement, or anything that `--data` takes.
        preprocessing: How the images become the nets' input.
        held_out: The run's own validation and test images, which are left out as well.
        limit: If there are more images than this, a fixed random sample of so many is taken.
    """
    source, layout = locate(source)
    if layout.read is folders.read:
        subset = _read_folder(Path(source))
    elif npz.recognises(Path(source)):
        subset = npz.read_unlabelled(source)
    else:
        subset = layout.read(source)["train"]
    is_held_out = _occurs_in(subset, held_out)
    if is_held_out.all():
        raise InputError(f"All images in {source} are validation or test images. Name others.")
    if is_held_out.any():
        logger.info(
            f"{is_held_out.sum():,} images in {source} are for validation or test, "
            "and are left out."
        )
        subset = subset.where(~is_held_out)
    count = f"{len(subset):,}"
    if limit and limit < len(subset):
        subset = subset.where(stream(0, "unlabelled sample").permutation(len(subset)) < limit)
        count = f"{limit:,} of the {count}"
    logger.info(f"Adding {count} unlabelled images from {source}.")
    without_labels = Subset(subset.reader, np.full(len(subset), ""), subset.rows)
    digest = hashlib.sha256(subset.reader.digest()).hexdigest()[:32]
    return Unlabelled(source, Split(without_labels, [""], preprocessing), digest)


def _read_folder(root: Path) -> Subset:
    """Reads every image below `root`, except those in its validation and test folders."""
    excluded = [
        folder
        for folder in subfolders(root)
        if SPLIT_NAMES.get(folder.name.lower()) in ("validation", "test")
    ]
    paths = [path for path in walk(root) if not any(map(Path(path).is_relative_to, excluded))]
    if not paths:
        raise InputError(f"There are no unlabelled images in {root}.")
    return scan(root, paths, [""] * len(paths))


def _occurs_in(subset: Subset, others: list[Subset]) -> np.ndarray:
    """Returns a mask [n] of the images that `others` have too, as a file or a row of an array."""
    other_names = {other.reader.name(row) for other in others for row in other.rows}
    names = map(subset.reader.name, subset.rows)
    # Only a path identifies an image by itself: two archives may each have an `x[0]`.
    mask = np.array([name in other_names and Path(name).is_absolute() for name in names])
    digest = subset.reader.digest()
    for other in others:
        if other.reader.digest() == digest:
            mask |= np.isin(subset.rows, other.rows)
    return mask
