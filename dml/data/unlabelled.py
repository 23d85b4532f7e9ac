"""Images without labels: any folder, or the training images of any other source."""

import hashlib
import logging
from pathlib import Path

import numpy as np

from dml.data.files import subfolders, walk
from dml.data.images import Preprocessing
from dml.data.layouts import folders, locate, npz
from dml.data.scan import scan
from dml.data.split import Split
from dml.data.subset import SPLIT_NAMES, Subset
from dml.errors import InputError

logger = logging.getLogger(__name__)


def read(source: str, preprocessing: Preprocessing, held: list[Subset]) -> tuple[str, Split, str]:
    """The absolute source, its images and their digest.

    Its own validation and test splits are left out, and so are the run's, which are `held`.
    """
    source, layout = locate(source)
    root = Path(source)
    if layout.read is folders.read:
        held_out = [
            f for f in subfolders(root) if SPLIT_NAMES.get(f.name.lower(), "train") != "train"
        ]
        paths = [p for p in walk(root) if not any(Path(p).is_relative_to(f) for f in held_out)]
        if not paths:
            raise InputError(f"There are no unlabelled images in {source}.")
        part = scan(root, paths, [""] * len(paths))
    elif npz.recognises(root):
        part = npz.unlabelled(source)
    else:
        part = layout.read(source)["train"]
    if (theirs := _among(part, held)).all():
        raise InputError(f"All images in {source} are validation or test images. Name others.")
    if theirs.any():
        logger.info(
            f"{theirs.sum():,} images in {source} are for validation or test, and are left out."
        )
        part = part.where(~theirs)
    logger.info(f"Adding {len(part):,} unlabelled images from {source}.")
    blank = Subset(part.reader, np.full(len(part), ""), part.rows)
    return (
        source,
        Split(blank, [""], preprocessing),
        hashlib.sha256(part.reader.digest()).hexdigest()[:32],
    )


def _among(part: Subset, others: list[Subset]) -> np.ndarray:
    """A mask of the images that are the same file, or the same row of the same arrays."""
    files = {other.reader.name(row) for other in others for row in other.rows}
    names = map(part.reader.name, part.rows)
    mask = np.array([name in files and Path(name).is_absolute() for name in names])
    digest = part.reader.digest()
    for other in others:
        if other.reader.digest() == digest:
            mask |= np.isin(part.rows, other.rows)
    return mask
