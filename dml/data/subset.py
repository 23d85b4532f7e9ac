"""What a layout returns: for each split, a subset of a reader's images with their class names."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dml.data.images.preprocessing import ImageSource
from dml.data.sources.readers import ImageReader


@dataclass(frozen=True)
class BlankRows:
    """The rows of a manifest that have no label. Their files are looked for only by `read`."""

    count: int
    read: Callable[[], "Subset"]

    def __len__(self) -> int:
        return self.count


@dataclass(frozen=True)
class Subset:
    """Some or all of a reader's images, with a class name for each. They are not yet resized.

    Attributes:
        reader: The reader of the images, which a held-out split shares with the training split.
        names: The class name of each image, str [n].
        rows: The index of each image in `reader`, int [n].
        skipped: The names of the images that were left out as unreadable, each with the reason.
        group_names: Each image's cell in the source's group column, str [n], if it has one. An
            empty cell names no group.
        groups: Numbers that are equal for images that belong together, int [n], once known.
        blank_rows: The further images that the source lists with these, but gives no label.
        by_model: Which of the labels a model gave, bool [n], if the source says so of any.
    """

    reader: ImageReader
    names: np.ndarray
    rows: np.ndarray
    skipped: Mapping[str, str] = field(default_factory=dict)
    group_names: np.ndarray | None = None
    groups: np.ndarray | None = None
    blank_rows: BlankRows | None = None
    by_model: np.ndarray | None = None

    @classmethod
    def whole(cls, reader: ImageReader, names: np.ndarray) -> "Subset":
        """Returns the subset of all images of `reader`, whose class names are `names` [n]."""
        return cls(reader, names, np.arange(len(reader)))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_model_labelled(self) -> np.ndarray:
        """A mask [n] of the images whose labels may be learned from, but can measure nothing."""
        return np.zeros(len(self), bool) if self.by_model is None else self.by_model

    def path(self, index: int) -> str:
        """Returns an image's path, or its place in an array, such as `x_test[12]`."""
        return self.reader.name(int(self.rows[index]))

    def paths(self) -> list[str]:
        """Returns the `path` of each image."""
        return [self.reader.name(row) for row in self.rows.tolist()]

    def sizes(self) -> np.ndarray:
        """Returns the height and width [n, 2] of each image."""
        return self.reader.sizes()[self.rows]

    def describe(self) -> np.ndarray:
        """Returns a row of `METADATA_DTYPE` for each image."""
        return self.reader.metadata[self.rows]

    def digests(self) -> np.ndarray:
        """Returns a hash [n] of each image's file or, in an array, of its pixels."""
        metadata = self.describe()
        return np.where(metadata["format"] == b"", metadata["pixel_digest"], metadata["digest"])

    def where(self, mask: np.ndarray) -> "Subset":
        """Returns the images that `mask`, bool [n], selects. The result lists none as skipped."""
        group_names, groups, by_model = (
            None if values is None else values[mask]
            for values in (self.group_names, self.groups, self.by_model)
        )
        names, rows = self.names[mask], self.rows[mask]
        return Subset(self.reader, names, rows, {}, group_names, groups, by_model=by_model)


SPLITS = ("train", "validation", "test")
Subsets = dict[str, Subset]  # by their names in `SPLITS`


def in_order(subsets: Subsets) -> Subsets:
    """Returns the splits in the order `SPLITS`."""
    return {name: subsets[name] for name in SPLITS if name in subsets}


class ConcatReader(ImageReader):
    """Reads the images of several subsets as one sequence."""

    def __init__(self, subsets: Sequence[Subset]) -> None:
        self._subsets = subsets
        lengths = [len(subset) for subset in subsets]
        self._subset_indices = np.repeat(np.arange(len(subsets)), lengths)
        self._rows = np.concatenate([subset.rows for subset in subsets])

    def __len__(self) -> int:
        return len(self._rows)

    def name(self, index: int) -> str:
        return self._reader_of(index).name(self._rows[index])

    def raw(self, index: int) -> ImageSource:
        return self._reader_of(index).raw(self._rows[index])

    def has_changed(self, index: int) -> bool:
        return self._reader_of(index).has_changed(self._rows[index])

    @cached_property
    def metadata(self) -> np.ndarray:  # type: ignore[override]
        return np.concatenate([subset.describe() for subset in self._subsets])

    def sizes(self) -> np.ndarray:
        return np.concatenate([subset.sizes() for subset in self._subsets])

    def grey(self) -> bool:
        return all(subset.reader.grey() for subset in self._subsets)

    def digest(self) -> bytes:
        return b"".join(subset.reader.digest() for subset in self._subsets)

    def selection(self) -> bytes:
        """Returns all that decides its images and that `digest` leaves out: which rows it reads."""
        return b"".join(
            exact_digest(subset.reader) + subset.rows.astype("<i8").tobytes()
            for subset in self._subsets
        )

    def _reader_of(self, index: int) -> ImageReader:
        return self._subsets[self._subset_indices[index]].reader


def join(subsets: Sequence[Subset]) -> Subset:
    """Concatenates sets of images."""
    joined = Subset.whole(ConcatReader(subsets), np.concatenate([s.names for s in subsets]))
    if any(subset.by_model is not None for subset in subsets):
        joined = replace(joined, by_model=np.concatenate([s.is_model_labelled for s in subsets]))
    if all(subset.group_names is None for subset in subsets):
        return joined
    cells = [np.full(len(s), "") if s.group_names is None else s.group_names for s in subsets]
    return replace(joined, group_names=np.concatenate(cells))


def exact_digest(reader: ImageReader) -> bytes:
    """Returns a hash that differs whenever the image at any position does. Caches go by it."""
    if isinstance(reader, ConcatReader):
        return hashlib.sha256(reader.selection()).digest()
    return reader.digest()
