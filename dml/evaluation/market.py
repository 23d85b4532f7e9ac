"""The layout of Market-1501: `0001_c1s1_001051_00.jpg` is identity 1, seen by camera 1.

A split is a folder of such files or, as the authors of DML keep it, TFRecords that have names.
"""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from dml.data.layouts.market import GALLERY, QUERY, TRAIN, has, stored
from dml.data.subset import Subset
from dml.errors import InputError, format_list
from dml.evaluation.identities import Identities, join

logger = logging.getLogger(__name__)

JUNK, DISTRACTOR = -1, 0
_NAME = re.compile(r"^(-1|\d{1,18})_c(\d{1,18})", re.IGNORECASE)


def recognises(root: Path) -> bool:
    """Even without a gallery, lest the training identities be scored in its place."""
    return has(root, GALLERY) or has(root, TRAIN)


def read(root: Path) -> Identities:
    """Queries and gallery. Distractors stay in the gallery, where they match nothing."""
    queries, query_cameras = _read(root, QUERY, [JUNK, DISTRACTOR])
    gallery, gallery_cameras = _read(root, GALLERY, [JUNK])
    images, cameras = join([queries, gallery]), np.r_[query_cameras, gallery_cameras]
    return Identities(str(root), images, np.arange(len(images)) >= len(queries), cameras)


def people(root: Path) -> Identities:
    """The gallery alone, without the images that show nobody in particular."""
    return Identities(str(root), _read(root, GALLERY, [JUNK, DISTRACTOR])[0])


def _read(root: Path, split: str, dropped: list[int]) -> tuple[Subset, np.ndarray]:
    """The images of a split, and their cameras."""
    images, where = stored(root, split), root / split
    files = [Path(images.reader.name(row)).name for row in images.rows]
    if odd := [file for file in files if not _NAME.match(file)]:
        raise InputError(
            f"{len(odd):,} of {len(files):,} images in {where} name no identity and camera: "
            f"{format_list(odd)}. Name them like 0001_c1s1_001051_00.jpg."
        )
    ids, cameras = np.array([_NAME.findall(file)[0] for file in files]).astype(int).T
    kept = ~np.isin(ids, dropped)
    if not kept.any():
        raise InputError(f"None of the {len(ids):,} images in {where} is of a known identity.")
    if not kept.all():
        kinds = " or ".join(map(str, dropped))
        logger.info(f"Leaving out {np.sum(~kept):,} images of identity {kinds} in {where}.")
    return replace(images, names=np.char.mod("%04d", ids)).where(kept), cameras[kept]
