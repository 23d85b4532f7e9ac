"""A split as the nets see it: labelled images of one shape, read in any order."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dml.data.cache.prepared import PreparedImages
from dml.data.classes import is_multilabel, label_lists, labels_of
from dml.data.images.preprocessing import CopyForCrops, ImageSource, Preprocessing, Shape
from dml.data.seeds import stream
from dml.data.sources.readers import ArrayReader
from dml.data.subset import Subset, exact_digest


@dataclass(eq=False, repr=False)
class Split:
    """The training, validation, test or unlabelled images of a data set, with random access.

    Attributes:
        classes: The class names, in the order that gives each its label.
        cached: Whether prepared images are kept in the cache, for images that are read often.
        unseen: Whether its classes are its own, and not those of the training images.
        template: Which images are templates, bool [n], where the data has two sides.
    """

    images: Subset
    classes: Sequence[str]
    preprocessing: Preprocessing
    cached: bool = True
    unseen: bool = False
    template: np.ndarray | None = None

    def __post_init__(self) -> None:
        self._cache: PreparedImages | None = None
        self._is_cached = np.zeros(len(self), bool)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the open cache, which a worker opens for itself."""
        return vars(self) | {"_cache": None, "_is_cached": np.zeros(len(self), bool)}

    def __len__(self) -> int:
        return len(self.images)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """Each image's position in `classes`, or its stratum if it is multi-label, int32 [n]."""
        return labels_of(self.images.names, self.classes)

    @functools.cached_property
    def label_lists(self) -> np.ndarray:
        """The positions of all of each image's labels, int32 [n, k], padded with −1."""
        return label_lists(self.images.names, self.classes)

    def label_matrix(self, rows: slice = slice(None)) -> np.ndarray:
        """Returns whether each of some images has each class, [b, classes]."""
        return (self.label_lists[rows, :, None] == np.arange(len(self.classes))).any(axis=1)

    @functools.cached_property
    def is_multilabel(self) -> bool:
        """Whether an image may have any number of the classes."""
        return is_multilabel(self.images.names)

    @property
    def groups(self) -> np.ndarray:
        """Numbers that are equal for images that belong together, int [n]."""
        return np.arange(len(self)) if self.images.groups is None else self.images.groups

    @property
    def shape(self) -> Shape:
        """The height, width and channels of the images that `read` returns."""
        return self.preprocessing.shape

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the stored images and their order. Labels and paths play no part in it."""
        rows = self.images.rows.astype("<i8").tobytes()
        return hashlib.sha256(exact_digest(self.images.reader) + rows).hexdigest()[:32]

    def name(self, index: int) -> str:
        """Returns an image's path, or its place in an array, such as `x_test[12]`."""
        return self.images.path(index)

    def stored(self, index: int) -> ImageSource:
        """Returns an image as it is stored, or raises `DataChanged`."""
        return self.images.reader.raw(int(self.images.rows[index]))

    def read(self, indices: np.ndarray) -> np.ndarray:
        """Returns a new array uint8 [k, h, w, c] for `indices` [k]. Threads may call it at once."""
        indices = np.asarray(indices, np.intp)
        reader, rows = self.images.reader, self.images.rows[indices]
        if isinstance(reader, ArrayReader) and reader.pixels.shape[1:] == self.shape:
            return np.ascontiguousarray(reader.pixels[rows])
        if not self.cached:
            return self._load(indices)
        if self._cache is None:  # threads that race open one file twice, which does no harm
            self._cache = PreparedImages(exact_digest(reader), self.preprocessing)
        images = np.empty((len(indices), *self.shape), np.uint8)
        missing = self._cache.read_into(images, rows)
        self._is_cached[indices] = ~missing
        if missing.any():
            images[missing] = loaded = self._load(indices[missing])
            self._is_cached[indices[missing]] = self._cache.keep(loaded, rows[missing])
        return images

    def changed(self, only_unread: bool = False) -> list[str]:
        """Returns the names of the images that are gone or different, since they were checked.

        `only_unread` leaves out those that are in the cache, and so can still be read.
        """
        reader = self.images.reader
        rows = self.images.rows[~self._is_cached] if only_unread else self.images.rows
        return [reader.name(row) for row in rows.tolist() if reader.has_changed(row)]

    def visible_fractions(self) -> np.ndarray:
        """Returns the fractions [n, 2] of each image's height and width that `read` shows."""
        if self.preprocessing.resize == "stretch":
            return np.ones((len(self), 2))
        scales = self.shape[:2] / self.images.sizes()
        return scales / scales.max(axis=1, keepdims=True)

    def uncropped(self, max_scale: float) -> "Split":
        """Returns the same split with whole and larger images, from which crops can be cut.

        All are stretched to one shape. In a typical image, the part that this split shows then has
        up to `max_scale` times as many pixels along each side, but no more than the stored image.
        """
        # A panorama's copy is squeezed, so that its memory stays bounded.
        visible = np.median(self.visible_fractions(), axis=0).clip(0.5, 1)
        stored = np.median(self.images.sizes(), axis=0)
        height, width = np.minimum(stored, max_scale * np.array(self.shape[:2]) / visible)
        shape = (round(height), round(width), self.shape[2])
        own = self.preprocessing
        copies = CopyForCrops(shape, "stretch", own.pixel_range, own.background)
        return self.prepared_as(copies, self.cached)

    def prepared_as(self, preprocessing: Preprocessing, cached: bool = True) -> "Split":
        """Returns the same split with another preprocessing."""
        return replace(self, preprocessing=preprocessing, cached=cached)

    def sample(self, count: int) -> "Split":
        """Returns a fixed random sample of the split, or the split itself if it has no more."""
        if count >= len(self):
            return self
        kept = self.sampled(count)
        template = None if self.template is None else self.template[kept]
        return replace(self, images=self.images.where(kept), template=template)

    def sampled(self, count: int) -> np.ndarray:
        """Returns a mask [n] of the images of `sample`."""
        return stream(0, "sample").permutation(len(self)) < count

    def _load(self, indices: np.ndarray) -> np.ndarray:
        images = np.empty((len(indices), *self.shape), np.uint8)
        for image, index in zip(images, indices.tolist(), strict=True):
            image[...] = self.preprocessing.load(self.stored(index))
        return images
