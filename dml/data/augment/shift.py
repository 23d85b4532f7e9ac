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
        down, across = round(self.value * height), round(self.value * width)
        tops, lefts = (parameters * (2 * down + 1, 2 * across + 1)).astype(np.intp).T
        padded = _reflect(images, down, across)
        windows = sliding_window_view(padded, images.shape[1:], axis=(1, 2, 3))
        return windows[np.arange(count), tops, lefts, 0]


def _reflect(images: np.ndarray, down: int, across: int) -> np.ndarray:
    """Adds a reflected border to [b, h, w, c]. `np.pad` does the same, but more slowly."""
    count, height, width, channels = images.shape
    padded = np.empty((count, height + 2 * down, width + 2 * across, channels), np.uint8)
    rows = padded[:, down : down + height]
    rows[:, :, across : across + width] = images
    for channel in np.moveaxis(rows, 3, 0):
        channel[..., :across] = channel[..., 2 * across : across : -1]
        channel[..., across + width :] = channel[..., width - 1 : across + width - 1][..., ::-1]
    padded[:, :down] = padded[:, 2 * down : down : -1]
    padded[:, down + height :] = padded[:, height - 1 : down + height - 1][:, ::-1]
    return padded
