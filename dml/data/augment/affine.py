"""Random rotation, scaling and shearing, and the one resampling that serves all three."""

from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from dml.data.augment.base import AffineOperation


class Rotate(AffineOperation):
    """Turns an image by up to `value` degrees either way."""

    value_type = Annotated[float, Field(ge=0, le=180)]

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws the angles, in radians: [count]."""
        return np.radians(random.uniform(-self.value, self.value, count))

    def matrices(self, parameters: np.ndarray) -> np.ndarray:
        cos, sin = np.cos(parameters), np.sin(parameters)
        return np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)


class Scale(AffineOperation):
    """Enlarges or shrinks an image by up to the fraction `value`."""

    value_type = Annotated[float, Field(ge=0, le=0.5)]

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws the factors: [count]."""
        return random.uniform(1 - self.value, 1 + self.value, count)

    def matrices(self, parameters: np.ndarray) -> np.ndarray:
        return np.eye(2) / parameters[:, None, None]


class Shear(AffineOperation):
    """Slants an image by up to `value` degrees to the left or right."""

    value_type = Annotated[float, Field(ge=0, le=45)]

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws the tangents of the angles: [count]."""
        return np.tan(np.radians(random.uniform(-self.value, self.value, count)))

    def matrices(self, parameters: np.ndarray) -> np.ndarray:
        return np.eye(2) + parameters[:, None, None] * np.array([[0, 1], [0, 0]])


def warp(images: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Resamples images in place, with a bilinear filter and a reflected border.

    Args:
        images: uint8 [b, h, w, c].
        matrices: The maps [b, 2, 2] from an output position (x, y) to its source, about the centre.

    Returns:
        `images`.
    """
    height, width = images.shape[1:3]
    centre = np.array([width - 1, height - 1]) / 2
    # OpenCV takes twice as long if it reflects the border itself.
    borders = np.ceil((np.abs(matrices) @ centre - centre).max(axis=1, initial=0)).astype(int) + 1
    offsets = centre + borders[:, None] - matrices @ centre
    maps = np.concatenate([matrices, offsets[..., None]], axis=2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for image, to_source, border in zip(images, maps, borders.tolist(), strict=True):
        padded = cv2.copyMakeBorder(image, border, border, border, border, cv2.BORDER_REFLECT_101)
        cv2.warpAffine(padded, to_source, (width, height), image, flags, cv2.BORDER_REPLICATE)
    return images
