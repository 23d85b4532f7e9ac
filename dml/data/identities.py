"""What training an embedding needs of its data: unseen identities, templates and more classes."""

import logging
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from dml.data.images import Preprocessing
from dml.data.seeds import stream
from dml.data.subset import ConcatReader, Subset, Subsets
from dml.errors import InputError

logger = logging.getLogger(__name__)


def matches(name: str, pattern: str) -> bool:
    """Whether the pattern fits the last parts of an image's path, in any letter case."""
    return bool(pattern.strip("./")) and PurePath(name.lower()).match(pattern.lower())


def templates(part: Subset, pattern: str | None) -> np.ndarray | None:
    """A mask [n] of the images on the template side."""
    if pattern is None:
        return None
    mask = np.array([matches(part.reader.name(row), pattern) for row in part.rows.tolist()])
    if mask.all() or not mask.any():
        raise InputError(
            f"The template pattern '{pattern}' matches {mask.sum():,} of {len(mask):,} images, "
            f"such as {part.reader.name(int(part.rows[0]))}. It must tell templates from probes."
        )
    return mask


def matchable(names: np.ndarray, template: np.ndarray | None) -> np.ndarray:
    """The identities that have two images, or a template and a probe."""
    if template is not None:
        return np.intersect1d(names[template], names[~template])
    found, counts = np.unique(names, return_counts=True)
    return found[counts > 1]


def hold_out(train: Subset, name: str, fraction: float, pattern: str | None, seed: int) -> Subsets:
    """Move whole identities from `train` to a new split."""
    usable, total = matchable(train.names, templates(train, pattern)), len(np.unique(train.names))
    count = min(max(2, round(fraction * total)), len(usable), total - 2)
    if count < 2:
        raise InputError(
            f"Of {total} identities, {len(usable)} have {_enough(pattern)}. A {name} split needs "
            "two such, and training two more. Add identities, or set data.hold_out=images."
        )
    mask = np.isin(train.names, stream(seed, name).choice(usable, count, replace=False))
    logger.info(
        f"The data has no {name} split, so {count:,} of {total:,} identities "
        f"({mask.sum():,} images) are held out for it (seed {seed})."
    )
    return {"train": train.where(~mask), name: train.where(mask)}


def check(part: Subset, name: str, train: Subset, pattern: str | None) -> None:
    """Whether retrieval within a validation or test split means anything."""
    found, usable = np.unique(part.names), matchable(part.names, templates(part, pattern))
    if len(found) < 2 or not len(usable):
        raise InputError(
            f"The {name} split has {len(found)} identities, and {len(usable)} of them have "
            f"{_enough(pattern)}. Retrieval needs two identities, one of them such."
        )
    if lone := len(found) - len(usable):
        logger.info(
            f"{lone:,} {name} identities lack {_enough(pattern)}, so they are never searched for."
        )
    if seen := len(np.intersect1d(found, train.names)):
        logger.warning(f"{seen:,} {name} identities are also trained on, which flatters retrieval.")


def oriented(train: Subset, orientations: int, preprocessing: Preprocessing) -> Subset:
    """Each quarter turn of a class, and with 8 its mirror image too, as a class of its own."""
    shape = preprocessing.shape
    if shape[0] != shape[1]:
        raise InputError(f"data.orientations needs square images, not {shape[0]}x{shape[1]}.")
    turned = [train]
    for way in range(1, orientations):
        suffix = f"/{way % 4 * 90}{'m' * (way > 3)}"
        store = _Turned(train, way, preprocessing)
        turned.append(Subset.whole(store, np.char.add(train.names, suffix)))
    return Subset.whole(ConcatReader(turned), np.concatenate([part.names for part in turned]))


@dataclass
class _Turned(ConcatReader):
    part: Subset
    way: int
    preprocessing: Preprocessing

    def __post_init__(self) -> None:
        super().__init__([self.part])

    def sizes(self) -> np.ndarray:
        return np.broadcast_to(self.preprocessing.shape[:2], (len(self), 2))

    def raw(self, index: int) -> np.ndarray:
        image = np.rot90(self.preprocessing.load(super().raw(index)), self.way % 4)
        return np.ascontiguousarray(image[:, ::-1] if self.way > 3 else image)


def _enough(pattern: str | None) -> str:
    return "two images" if pattern is None else "a template and a probe"
