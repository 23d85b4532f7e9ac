"""Arrays of images in the forms that other libraries leave them, as uint8 [n,H,W,C]."""

import logging
from collections.abc import Iterator, Mapping

import numpy as np

from dml.data.images import CHANNELS
from dml.errors import InputError

logger = logging.getLogger(__name__)

SLACK = 1e-3  # of a range, for rounding errors


def channels_last(images: np.ndarray) -> np.ndarray:
    """A view of `images`, turned if only its first axis can be the channels."""
    first = images.ndim == 4 and images.shape[1] in CHANNELS and images.shape[3] not in CHANNELS
    return images.transpose(0, 2, 3, 1) if first else images


def value_range(arrays: Mapping[str, np.ndarray], source: str) -> tuple[int, int]:
    """The values of black and white. One range serves all splits, so a dark one is not misread."""
    arrays = {key: a for key, a in arrays.items() if a.dtype != np.uint8 and a.size}
    if not arrays:
        return 0, 255
    for key, array in arrays.items():
        if array.dtype.kind not in "iubf":
            raise InputError(f"{key} in {source} holds {array.dtype} values. Give pixels.")
    lows, highs = np.array([(float(a.min()), float(a.max())) for a in arrays.values()]).T
    low, high = lows.min(), highs.max()
    ranges = [(0, 1), (-1, 1), (0, 255)]
    if all(array.dtype == np.uint16 for array in arrays.values()):
        ranges.append((0, 65535))
    for black, white in ranges:
        if black - SLACK <= low and high <= white + SLACK:
            if white > 1 and (highs <= 1 + SLACK).any():
                break
            if white != 255:
                logger.info(f"Taking {black} for black and {white} for white in {source}.")
            return black, white
    found = ", ".join(f"{k} {a:g}..{b:g}" for k, a, b in zip(arrays, lows, highs, strict=True))
    raise InputError(
        f"The pixels in {source} have the values {found}. "
        "Scale them all to 0..1, -1..1 or 0..255, and undo any standardisation."
    )


def as_bytes(images: np.ndarray, black: int, white: int) -> Iterator[np.ndarray]:
    """`images` as uint8, a few at a time."""
    step = max(1, 2**22 // images[0].size)
    for start in range(0, len(images), step):
        chunk = images[start : start + step]
        if chunk.dtype != np.uint8:
            chunk = np.rint((chunk.astype(np.float32) - black) * (255 / (white - black)))
        yield np.ascontiguousarray(chunk.clip(0, 255), np.uint8)
