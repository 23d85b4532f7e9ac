"""A split as the nets see it: labelled images of one shape, in any order."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dml.data.images import Preprocessing
from dml.data.stores import Arrays, Part

MEMORY_BUDGET = 512 * 2**20  # bytes of prepared images that one split may keep


class Split:
    """A random-access index. `labels` is int32 [n], positions in `classes`."""

    unseen = False  # whether its classes are its own, and not those of the training images
    template: np.ndarray | None = None  # a mask [n], where the data has two sides

    def __init__(
        self,
        part: Part,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        budget: int = MEMORY_BUDGET,
    ) -> None:
        positions = {name: position for position, name in enumerate(classes)}
        self.labels = np.array([positions[name] for name in part.names.tolist()], np.int32)
        self._store, self._rows, self._shape = part.store, part.rows, preprocessing.shape
        self._preprocessing = preprocessing
        self._fits = len(part) * math.prod(self._shape) <= budget
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        """Only the index goes to a worker, which then decodes its own share."""
        return vars(self) | {"_kept": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The system backs these pages only once they are written.
        self._kept = np.empty((len(self), *self._shape), np.uint8) if self._fits else None
        self._is_kept = np.zeros(len(self), bool)

    def __len__(self) -> int:
        return len(self.labels)

    def name(self, index: int) -> str:
        """The file's path, or a place in an array such as `x_test[12]`."""
        return self._store.name(int(self._rows[index]))

    def read(self, indices: np.ndarray) -> np.ndarray:
        """uint8 [k,H,W,C] for `indices` [k]. Safe to call from several threads."""
        indices = np.asarray(indices, np.intp)
        if isinstance(self._store, Arrays) and self._store.pixels.shape[1:] == self._shape:
            return np.asarray(self._store.pixels[self._rows[indices]])
        if self._kept is None:
            return self._load(indices)
        # No lock: threads that race write equal bytes, and flag a row only once it is whole.
        missing = indices[~self._is_kept[indices]]
        self._kept[missing] = self._load(missing)
        self._is_kept[missing] = True
        return self._kept[indices]

    def _load(self, indices: np.ndarray) -> np.ndarray:
        images = np.empty((len(indices), *self._shape), np.uint8)
        for image, row in zip(images, self._rows[indices], strict=True):
            image[...] = self._preprocessing.load(self._store.raw(row))
        return images
