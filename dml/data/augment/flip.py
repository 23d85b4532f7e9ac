"""Random horizontal flips."""

import cv2
import numpy as np

from dml.data.augment.base import ImageOperation


class Flip(ImageOperation):
    """Mirrors half of the images from left to right."""

    value_type = bool

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws whether each image is mirrored: bool [count]."""
        return random.random(count) < 0.5

    def apply(self, images: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        for row in np.flatnonzero(parameters):
            cv2.flip(images[row], 1, images[row])
        return images
