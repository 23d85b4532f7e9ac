"""Random horizontal flips."""

import numpy as np

from dml.data.augment.base import ImageOperation


class Flip(ImageOperation):
    """Mirrors half of the images from left to right."""

    value_type = bool

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws whether each image is mirrored: bool [count]."""
        return random.random(count) < 0.5

    def apply(self, images: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        # NumPy reverses one channel at a time faster than it reverses whole pixels.
        for channel in np.moveaxis(images, 3, 0):
            channel[parameters] = channel[parameters][:, :, ::-1]
        return images
