"""Random erasing: Zhong et al. 2020, "Random Erasing Data Augmentation", with a grey box."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from dml.data.augment.base import GREY, ImageOperation

MIN_AREA, MAX_AREA = 0.02, 0.33
MAX_ASPECT = 3


class Erase(ImageOperation):
    """Paints a grey box over 2% to 33% of an image, with probability `value`."""

    value_type = Annotated[float, Field(ge=0, le=1)]

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws each box's area (0 for none), its aspect, and its place in 0..1: [count, 4]."""
        erased = random.random(count) < self.value
        areas = np.where(erased, random.uniform(MIN_AREA, MAX_AREA, count), 0)
        aspects = MAX_ASPECT ** random.uniform(-1, 1, count)
        return np.column_stack([areas, aspects, random.random((count, 2))])

    def apply(self, images: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        height, width = images.shape[1:3]
        for image, (area, aspect, down, across) in zip(images, parameters.tolist(), strict=True):
            if area:
                box_height = max(1, round(height * math.sqrt(area * aspect)))
                box_width = max(1, round(width * math.sqrt(area / aspect)))
                top = int(down * (height - box_height + 1))
                left = int(across * (width - box_width + 1))
                image[top : top + box_height, left : left + box_width] = GREY
        return images
