"""Converts arrays of images, in the forms that other libraries save, to uint8 [n,H,W,C]."""

import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dml.data.images import CHANNELS
from dml.data.readers import in_chunks
from dml.errors import InputError

logger = logging.getLogger(__name__)

TOLERANCE = 1e-3  # by which rounding errors may take a value out of its range


class PixelRange(NamedTuple):
    """The values that stand for black and for white."""

    black: int
    white: int


def channels_last(images: np.ndarray) -> np.ndarray:
    """Returns [n,C,H,W] as a view [n,H,W,C], unless the last axis could be the channels too."""
    if images.ndim == 4 and images.shape[1] in CHANNELS and images.shape[3] not in CHANNELS:
        return images.transpose(0, 2, 3, 1)
    return images


def pixel_range(arrays: Mapping[str, np.ndarray], source: str) -> PixelRange:
    """Infers the range of a source's pixels: the first of the usual ones that holds them all.

    One range serves all splits, so that a dark split is not taken for one of a smaller range.

    Args:
        arrays: The images of each split, by the array's name. Those of uint8 play no part.
        source: The archive, for messages.

    Raises:
        InputError: No usual range fits, or the splits seem to have different ranges.
    """
    arrays = {key: array for key, array in arrays.items() if array.dtype != np.uint8 and array.size}
    if not arrays:
        return PixelRange(0, 255)
    for key, array in arrays.items():
        if array.dtype.kind not in "iubf":
            raise InputError(f"{key} in {source} holds {array.dtype} values. Give pixels.")
    minima = np.array([float(array.min()) for array in arrays.values()])
    maxima = np.array([float(array.max()) for array in arrays.values()])
    candidates = [PixelRange(0, 1), PixelRange(-1, 1), PixelRange(0, 255)]
    if all(array.dtype == np.uint16 for array in arrays.values()):
        candidates.append(PixelRange(0, 65535))
    for black, white in candidates:
        if black - TOLERANCE <= minima.min() and maxima.max() <= white + TOLERANCE:
            if white > 1 and (maxima <= 1 + TOLERANCE).any():
                break  # one split is scaled to 0..1, and another is not
            if white != 255:
                logger.info(f"Taking {black} for black and {white} for white in {source}.")
            return PixelRange(black, white)
    ranges = ", ".join(
        f"{key} {low:g}..{high:g}" for key, low, high in zip(arrays, minima, maxima, strict=True)
    )
    raise InputError(
        f"The pixels in {source} have the values {ranges}. "
        "Scale them all to 0..1, -1..1 or 0..255, and undo any standardisation."
    )


def uint8_chunks(images: np.ndarray, value_range: PixelRange) -> Iterator[np.ndarray]:
    """Yields `images` [n,H,W,C] scaled to 0..255, as contiguous chunks uint8 [k,H,W,C]."""
    black, white = value_range
    for chunk in in_chunks(images):
        if chunk.dtype != np.uint8:
            chunk = np.rint((chunk.astype(np.float32) - black) * (255 / (white - black)))
        yield np.ascontiguousarray(chunk.clip(0, 255), np.uint8)
