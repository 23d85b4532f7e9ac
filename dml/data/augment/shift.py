"""Random shifts: the "pad and crop" of the CIFAR papers, with a reflected border."""

from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from dml.data.augment.base import ImageOperation


class Shift(ImageOperation):
    """Moves an image by whole pixels, up to `value` times its height and its width."""

    value_type = Annotated[float, Field(ge=0, le=0.5)]

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws the vertical and horizontal move, as fractions of their ranges: [count, 2]."""
        return random.random((count, 2))

    def apply(self, images: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        count, height, width, _ = images.shape
        reach = np.array([round(self.value * height), round(self.value * width)])
        tops, lefts = (parameters * (2 * reach + 1)).astype(np.intp).T
        padded = np.pad(images, [(0, 0), *((side, side) for side in reach), (0, 0)], "reflect")
        windows = sliding_window_view(padded, images.shape[1:], axis=(1, 2, 3))
        return windows[np.arange(count), tops, lefts, 0]
