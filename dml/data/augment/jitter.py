"""Colour jitter: Howard 2013, "Some Improvements on Deep CNN Based Image Classification".

The hue is left alone, because it often tells the classes apart.
"""

from typing import Annotated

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
        unchanged = np.eye(channels, dtype=np.float32)
        # All three changes are linear in the pixels, so they make one matrix and one offset.
        for image, factors in zip(images, parameters.tolist(), strict=True):
            brightness, contrast, saturation = factors
            pixels = image.reshape(-1, channels).astype(np.float32)
            mean_grey = (pixels @ luma).mean()
            saturate = saturation * unchanged + (1 - saturation) * luma[:, None]
            pixels = pixels @ (brightness * contrast * saturate)
            pixels += brightness * (1 - contrast) * mean_grey
            image[...] = np.rint(pixels).clip(0, 255).reshape(image.shape)
        return images
