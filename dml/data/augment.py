"""Seeded changes to single images. Mixup, which needs two, is applied in `batches`."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from PIL import Image
from pydantic import Field

from dml.config.options import Options
from dml.errors import unknown

PRESETS: dict[str, dict[str, Any]] = {
    "none": {},
    "shift": {"shift": 0.07},
    "photo": {"shift": 0.125, "flip": True},
    "strong": {
        "shift": 0.125,
        "flip": True,
        "rotate": 15,
        "scale": 0.15,
        "shear": 10,
        "erase": 0.25,
        "mixup": 0.2,
    },
}
DRAWS = 11  # uniform numbers per image: 3 to shift and flip, 3 to warp and 5 to erase


class Augment(Options):
    """The `data.augment` block. docs/data.md describes each key."""

    preset: str = "none"
    shift: float = Field(0, ge=0, le=0.5)
    flip: bool = False
    rotate: float = Field(0, ge=0, le=180)
    scale: float = Field(0, ge=0, le=0.5)
    shear: float = Field(0, ge=0, le=45)
    erase: float = Field(0, ge=0, le=1)
    mixup: float = Field(0, ge=0)

    @classmethod
    def resolve(cls, raw: Mapping[str, Any], default: str = "shift") -> Self:
        """The values of the preset that `raw` names, overridden by the rest of `raw`."""
        preset = str(raw.get("preset", default))
        if preset not in PRESETS:
            raise unknown("augmentation", preset, PRESETS)
        values = {**cls().model_dump(), **PRESETS[preset], **raw, "preset": preset}
        return cls.parse(values, "data.augment")

    def apply(self, images: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Change uint8 [b,H,W,C]. Each image depends only on its row of uniform [b,DRAWS]."""
        images = self._shift_and_flip(images, draws[:, :3])
        if self.rotate or self.scale or self.shear:
            for image, row in zip(images, draws[:, 3:6].tolist(), strict=True):
                image[...] = self._warp(image, *row)
        for index in np.flatnonzero(draws[:, 6] < self.erase):
            _erase(images[index], *draws[index, 7:].tolist())
        return images

    def _shift_and_flip(self, images: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Crops of the images with a reflected border, as one gather into a new array."""
        count, height, width, channels = images.shape
        rows = self._window(height, draws[:, 0])
        columns = self._window(width, draws[:, 1])
        if self.flip:
            columns = np.where(draws[:, 2:] < 0.5, columns[:, ::-1], columns)
        starts = (np.arange(count)[:, None] * height + rows) * width
        return images.reshape(-1, channels).take(starts[:, :, None] + columns[:, None], axis=0)

    def _window(self, side: int, draws: np.ndarray) -> np.ndarray:
        """[b,side] source positions along one axis."""
        reach = round(self.shift * side)
        offsets = (draws * (2 * reach + 1)).astype(np.intp)
        return np.pad(np.arange(side), reach, "reflect")[offsets[:, None] + np.arange(side)]

    def _warp(self, image: np.ndarray, turn: float, zoom: float, slant: float) -> np.ndarray:
        """Rotate, scale and shear [H,W,C] about its centre."""
        height, width, channels = image.shape
        angle = math.radians(self.rotate * (2 * turn - 1))
        shear = math.tan(math.radians(self.shear * (2 * slant - 1)))
        factor = 1 + self.scale * (2 * zoom - 1)
        cos, sin = math.cos(angle) / factor, math.sin(angle) / factor
        # Pillow wants the map from each output position to its source.
        a, b, c, d = cos, cos * shear - sin, sin, sin * shear + cos
        x, y = width / 2, height / 2
        border = math.ceil(max(abs(a) * x + abs(b) * y - x, abs(c) * x + abs(d) * y - y, 0)) + 1
        padded = np.pad(image, ((border, border), (border, border), (0, 0)), "reflect")
        warped = Image.fromarray(padded[..., 0] if channels == 1 else padded).transform(
            (width, height),
            Image.Transform.AFFINE,
            (a, b, border + x - a * x - b * y, c, d, border + y - c * x - d * y),
            Image.Resampling.BILINEAR,
        )
        return np.asarray(warped).reshape(image.shape)


def _erase(image: np.ndarray, size: float, aspect: float, down: float, across: float) -> None:
    """Paint a grey box over 2% to 33% of [H,W,C], in place."""
    area, ratio = 0.02 + 0.31 * size, 3 ** (2 * aspect - 1)
    height = max(1, round(image.shape[0] * math.sqrt(area * ratio)))
    width = max(1, round(image.shape[1] * math.sqrt(area / ratio)))
    top = int(down * (image.shape[0] - height + 1))
    left = int(across * (image.shape[1] - width + 1))
    image[top : top + height, left : left + width] = 128
