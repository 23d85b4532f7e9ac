"""Colour jitter: Howard 2013, "Some Improvements on Deep CNN Based Image Classification".

The hue is left alone, because it often tells the classes apart.
"""

from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from dml.data.augment.base import ImageOperation

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # the weights of red, green and blue in grey


class ColourJitter(ImageOperation):
    """Changes brightness, contrast and saturation, each by up to the fraction `value`."""

    value_type = Annotated[float, Field(ge=0, le=1)]

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws the factors of brightness, contrast and saturation: [count, 3]."""
        return random.uniform(1 - self.value, 1 + self.value, (count, 3))

    def apply(self, images: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        channels = images.shape[3]
        luma = LUMA if channels == 3 else np.ones(1, np.float32)
        brightness, contrast, saturation = parameters.T[..., None, None]
        # All three changes are linear in the pixels, so they make one matrix and one offset.
        matrices = brightness * contrast * (saturation * np.eye(channels) + (1 - saturation) * luma)
        mean_greys = np.array([cv2.mean(image)[:channels] @ luma for image in images])
        offsets = brightness * (1 - contrast) * mean_greys[:, None, None] * np.ones((channels, 1))
        for image, matrix in zip(images, np.concatenate([matrices, offsets], axis=2), strict=True):
            cv2.transform(image, matrix, image)
        return images
