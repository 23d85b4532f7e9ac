"""The layout of Market-1501: `0001_c1s1_001051_00.jpg` is identity 1, seen by camera 1."""

import re
from pathlib import Path

import numpy as np

from dml.data.files import walk
from dml.data.scan import scan
from dml.data.stores import Part
from dml.errors import InputError, some
from dml.events import Say
from dml.matching.identities import Identities, join

QUERY, GALLERY = "query", "bounding_box_test"
JUNK, DISTRACTOR = "-1", "0"
_NAME = re.compile(r"(-1|\d+)_c(\d+)", re.IGNORECASE)


def recognises(root: Path) -> bool:
    return (root / GALLERY).is_dir()


def read(root: Path, say: Say) -> Identities:
    """Queries and gallery. Distractors stay in the gallery, where they match nothing."""
    if not (root / QUERY).is_dir():
        raise InputError(f"{root} has {GALLERY}/ but no {QUERY}/. Market-1501's layout has both.")
    queries = _read(root / QUERY, {JUNK, DISTRACTOR}, say)
    images = join([queries, _read(root / GALLERY, {JUNK}, say)])
    cameras = np.array([_fields(images.store.name(row))[1] for row in images.rows])
    return Identities(str(root), images, np.arange(len(images)) >= len(queries), cameras)


def people(root: Path, say: Say) -> Identities:
    """The gallery alone, without the images that show nobody in particular."""
    return Identities(str(root), _read(root / GALLERY, {JUNK, DISTRACTOR}, say))


def _read(folder: Path, dropped: set[str], say: Say) -> Part:
    found = list(walk(folder))
    if odd := [Path(path).name for path in found if not _NAME.match(Path(path).name)]:
        raise InputError(
            f"{len(odd):,} of {len(found):,} images in {folder} name no identity and camera: "
            f"{some(odd)}. Name them like 0001_c1s1_001051_00.jpg."
        )
    paths = [path for path in found if _fields(path)[0] not in dropped]
    if not paths:
        raise InputError(f"{folder} has no images of a known identity.")
    if len(paths) < len(found):
        kinds = " or ".join(sorted(dropped))
        say(f"Leaving out {len(found) - len(paths):,} images of identity {kinds} in {folder}.")
    return scan(folder, paths, [_fields(path)[0] for path in paths], say)


def _fields(path: str) -> tuple[str, int]:
    identity, camera = _NAME.findall(Path(path).name)[0]
    return str(int(identity)), int(camera)
