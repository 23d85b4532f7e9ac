"""Labelled images, and what their source says about how to compare them."""

import hashlib
import logging
from dataclasses import dataclass

import numpy as np

from dml.data.layouts import locate
from dml.data.subset import ConcatReader, Subset

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pairs:
    rows: np.ndarray  # [pairs, 2]
    folds: np.ndarray  # [pairs]


@dataclass(frozen=True)
class Identities:
    """`images.names` are the identities. The arrays are [images], where the source has them."""

    source: str
    images: Subset
    gallery: np.ndarray | None = None  # whether an image is searched or enrolled, and no probe
    cameras: np.ndarray | None = None
    pairs: Pairs | None = None

    @property
    def ids(self) -> np.ndarray:
        """The identities as numbers from 0, in the order of their names."""
        return np.unique(self.images.names, return_inverse=True)[1]

    def digest(self) -> str:
        """Follows the images, their identities and what is compared."""
        total = hashlib.sha256(self.images.reader.digest())
        pairs = (self.pairs.rows, self.pairs.folds) if self.pairs else ()
        for array in (self.images.names, self.gallery, self.cameras, *pairs):
            total.update(b"" if array is None else array.tobytes())
        return total.hexdigest()[:32]


def join(parts: list[Subset]) -> Subset:
    return Subset.whole(ConcatReader(parts), np.concatenate([part.names for part in parts]))


def labelled(source: str) -> Identities:
    """The test split of any labelled source, or else all of it."""
    source, layout = locate(source)
    parts = layout.read(source)
    if "test" in parts and len(parts) > 1:
        logger.info(f"Using the test split of {source}: {len(parts['test']):,} images.")
    return Identities(source, parts["test"] if "test" in parts else join(list(parts.values())))
