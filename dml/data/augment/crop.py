"""Random resized crops: Szegedy et al. 2015, "Going Deeper with Convolutions".

The paper also changes a crop's aspect ratio at random. That is left out, so nothing is distorted.
"""

from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from dml.data.augment.base import Operation


class RandomResizedCrop(Operation):
    """Cuts a box with the shape of the nets' input from anywhere in an image, and scales it to fit.

    The box has between `value` and all of the area of the largest such box. This operation comes
    before all others, since it reads a larger copy of the image than they do.
    """

    value_type = Annotated[float, Field(ge=0, le=1)]

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws each box's side, relative to the largest, and its place in 0..1: [count, 3]."""
        sides = np.sqrt(random.uniform(self.value, 1, count))
        return np.column_stack([sides, random.random((count, 2))])

    @staticmethod
    def boxes(parameters: np.ndarray, extents: np.ndarray) -> np.ndarray:
        """Places the boxes in their images.

        Args:
            parameters: The images' rows of what `draw` returned, [b, 3].
            extents: The fractions of each image's height and width that its largest box covers,
                [b, 2].

        Returns:
            Each box's top, left, bottom and right as fractions of its image's sides, [b, 4].
        """
        sides = parameters[:, :1] * extents
        starts = parameters[:, 1:] * (1 - sides)
        return np.column_stack([starts, np.minimum(starts + sides, 1)])

    @staticmethod
    def cut(copies: np.ndarray, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Cuts and scales the boxes.

        Args:
            copies: The whole images, each stretched to one shape: uint8 [b, H, W, c].
            boxes: What `boxes` returned for them, [b, 4].
            size: The height and width of the nets' input.

        Returns:
            The crops, uint8 [b, *size, c].
        """
        starts, ends = np.split(boxes * np.tile(copies.shape[1:3], 2), 2, axis=1)
        steps = (ends - starts) / size
        firsts = starts + steps / 2 - 0.5  # where the centre of a crop's first pixel lies
        crops = np.empty((len(copies), *size, copies.shape[3]), np.uint8)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        # A copy is so little larger than a crop that plain bilinear sampling skips no pixel.
        for crop, copy, (down, across), (top, left) in zip(
            crops, copies, steps, firsts, strict=True
        ):
            to_source = np.array([[across, 0, left], [0, down, top]])
            cv2.warpAffine(copy, to_source, size[::-1], crop, flags, cv2.BORDER_REPLICATE)
        return crops
