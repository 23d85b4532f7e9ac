"""Random shifts: the "pad and crop" of the CIFAR papers, with a reflected border."""

from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from dml.data.augment.base import ImageOperation


class Shift(ImageOperation):
    """Moves an image by whole pixels, up to `value` times its height and its width."""

    value_type = Annotated[float, Field(ge=0, le=0.5)]

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws the vertical and horizontal move, as fractions of their ranges: [count, 2]."""
        return random.random((count, 2))

    def apply(self, images: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        height, width = images.shape[1:3]
        reach = np.array([round(self.value * height), round(self.value * width)])
        moves = (parameters * (2 * reach + 1)).astype(np.intp) - reach
        for image, (down, across) in zip(images, moves.tolist(), strict=True):
            top, bottom, left, right = (max(side, 0) for side in (-down, down, -across, across))
            padded = cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_REFLECT_101)
            image[...] = padded[bottom:, right:][:height, :width].reshape(image.shape)
        return images
