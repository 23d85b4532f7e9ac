"""Random rotation, scaling and shearing, and the one resampling that serves all three."""

import math
from typing import Annotated

import numpy as np
from PIL import Image
from pydantic import Field

from dml.data.augment.base import AffineOperation, from_pillow, to_pillow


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
    x, y = width / 2, height / 2
    for image, ((a, b), (c, d)) in zip(images, matrices.tolist(), strict=True):
        border = math.ceil(max(abs(a) * x + abs(b) * y - x, abs(c) * x + abs(d) * y - y, 0)) + 1
        padded = np.pad(image, ((border, border), (border, border), (0, 0)), "reflect")
        coefficients = (a, b, border + x - a * x - b * y, c, d, border + y - c * x - d * y)
        warped = to_pillow(padded).transform(
            (width, height), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
        )
        image[...] = from_pillow(warped)
    return images
