"""Reads a folder's photos part by part, so that labelling can start before all have been seen."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dml import data
from dml.data import Preprocessing, Split
from dml.data.sources.scan import readable
from dml.data.subset import Subset, join
from dml.errors import InputError
from dml.system import logs
from dml.teachers import TeacherPass, TeacherSource
from dml.teachers.cohort import ridge
from dml.teachers.sources.backbone import LEAST_SIDE

FIRST_PART = 256  # each further part is as large as all before it


@dataclass(frozen=True)
class Seen:
    """The photos that have been read so far, in random order but for the labelled ones.

    Attributes:
        rows: The position of each, by its path.
        features: Each backbone's principal features of them, [n, d].
        lots: A number from 0 to 1 for each, which only its content decides.
    """

    images: Subset
    paths: list[str]
    rows: dict[str, int]
    features: list[np.ndarray]
    lots: np.ndarray


class Photos:
    """Image files and their features. One thread calls `read_more`, and any may look at the rest.

    Args:
        first: The paths to read before all others.

    Attributes:
        seen: What has been read. It is replaced whole.
        unreadable: The reason for each file that is left out, by its path from `root`.
        done: How many files have been dealt with, of `total`.
        preprocessing: Has the range of deep images, and the background of transparent ones.
    """

    seen: Seen
    preprocessing: Preprocessing

    def __init__(
        self, root: Path, paths: Sequence[str], first: set[str], sources: Sequence[TeacherSource]
    ) -> None:
        self.root, self.total, self.done = root, len(paths), 0
        self.unreadable: dict[str, str] = {}
        self._left = sorted(paths, key=lambda path: (path not in first, _hash(path, root)))
        self._first_part = FIRST_PART + min(len(first), FIRST_PART)
        self._sources, self._passes = sources, list[TeacherPass]()
        self._parts: list[tuple[Subset, list[np.ndarray]]] = []
        while self._left and not self._parts:
            self.read_more()
        if not self._parts:
            reason = next(iter(self.unreadable.values()))
            raise InputError(f"None of the {self.total:,} images in {root} can be read. {reason}")

    @property
    def is_complete(self) -> bool:
        """Whether `seen` has every readable photo."""
        return self.done == self.total

    def read_more(self) -> None:
        """Reads the next part."""
        count, before = max(self._first_part, self.done), self.done
        paths, self._left = self._left[:count], self._left[count:]
        images = readable(self.root, paths, [""] * len(paths), f"from {before}")
        self.unreadable = self.unreadable | dict(images.skipped)
        if len(images):
            self._parts.append((images, self._embeddings(images)))
            self.seen = self._together()
        self.done = before + len(paths)

    def _embeddings(self, images: Subset) -> list[np.ndarray]:
        if not self._passes:
            with logs.quiet():
                dataset = data.without_labels(images, str(self.root))
            self.preprocessing = dataset.preprocessing
            for source in self._sources:
                side = next((side for side in source.sides if side >= LEAST_SIDE), 0)
                self._passes.append(
                    TeacherPass(source.at_side(side, dataset), dataset, 0, False, False)
                )
        by_backbone = []
        for work in self._passes:
            features = work.features(Split(images, [""], self.preprocessing, cached=False))
            activity = f"Running {work.source.block.path}"
            features.compute(work.opened, np.arange(len(images)), activity)
            by_backbone.append(features.values)
        return by_backbone

    def _together(self) -> Seen:
        subsets, by_part = zip(*self._parts, strict=True)
        images = join(subsets)
        paths, every = images.paths(), np.arange(len(images))
        features = [ridge.principal(np.vstack(each), every) for each in zip(*by_part, strict=True)]
        lots = np.ascontiguousarray(images.digests()).view("<u8")[::2] / 2.0**64
        return Seen(images, paths, dict(zip(paths, every.tolist(), strict=True)), features, lots)


def _hash(path: str, root: Path) -> bytes:
    """Gives an order that looks random, and that new photos do not change."""
    return hashlib.sha256(path.removeprefix(str(root)).encode()).digest()
