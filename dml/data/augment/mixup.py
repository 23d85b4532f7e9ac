"""Mixup: Zhang et al. 2018, "mixup: Beyond Empirical Risk Minimization"."""

from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from dml.data.augment.base import MixOperation


class Mixup(MixOperation):
    """Blends an image with its partner, by a weight from Beta(α, α), where α is `value`."""

    value_type = Annotated[float, Field(ge=0)]

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws the partners' weights: float32 [count]."""
        weights = random.beta(self.value, self.value, count)
        return np.minimum(weights, 1 - weights).astype(np.float32)

    def mix(
        self, images: np.ndarray, partners: np.ndarray, parameters: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        for image, partner, weight in zip(images, partners, parameters.tolist(), strict=True):
            cv2.addWeighted(image, 1 - weight, partner, weight, 0, image)
        return images, parameters
