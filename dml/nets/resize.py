"""Resizing inside a net, with the antialiased bilinear filter that Pillow uses on files.

`keras.layers.Resizing(antialias=True)` has the same filter, but its op exists in neither ONNX nor
TensorFlow Lite. The filter is therefore written here as a gather, a product and a sum. These are
stock Keras operations with constant arguments, so they add no weights and no custom layer.
"""

import math

import numpy as np

from dml.system.backend import Tensor, keras

INPUT_RESIZE = "input_resize"  # the layer that brings the run's images to a peer's own size


def resize(images: Tensor, size: tuple[int, int], name: str, antialias: bool = True) -> Tensor:
    """Adds one layer, called `name`, that resizes float images [b, h, w, c] to [b, *size, c].

    With `antialias`, shrinking averages over all pixels. Without it, each new pixel comes from the
    four nearest, and fine patterns turn into coarse ones. Only models that were trained so should
    be built so.
    """
    _, height, width, _ = images.shape
    if not antialias or (height <= size[0] and width <= size[1]):
        return keras.layers.Resizing(*size, name=name)(images)
    inputs = keras.Input(images.shape[1:], dtype=images.dtype)
    return keras.Model(inputs, antialiased(inputs, size), name=name)(images)


def antialiased(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Resizes float images [batch, height, width, channels], with ops that GPUs have too."""
    # A gather is fast on whole rows, so the columns are resized as the rows of the transpose.
    for length in size:
        images = keras.ops.transpose(_resize_rows(images, length), (0, 2, 1, 3))
    return images


def filter_matrix(old_length: int, new_length: int) -> np.ndarray:
    """Returns the same filter along one axis as a matrix, [new_length, old_length]."""
    pixels, weights = _filter_taps(old_length, new_length)
    return np.einsum("nt,nto->no", weights, np.eye(old_length, dtype=np.float32)[pixels])


def _resize_rows(images: Tensor, height: int) -> Tensor:
    """Resizes [batch, rows, width, channels] to [batch, height, width, channels]."""
    if images.shape[1] == height:
        return images
    rows, weights = _filter_taps(images.shape[1], height)
    taps = keras.ops.take(images, rows, axis=1)  # [batch, height, taps, width, channels]
    return keras.ops.sum(keras.ops.multiply(taps, weights[:, :, None, None]), axis=2)


def _filter_taps(old_length: int, new_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the old pixels that make up each new pixel, and their weights: [new_length, taps].

    The filter is a triangle that reaches one new pixel, and at least one old pixel, to each side.
    At a border, the part of it that lies inside the image is scaled to a sum of 1.
    """
    scale = old_length / new_length
    radius = max(scale, 1.0)
    centres = (np.arange(new_length)[:, None] + 0.5) * scale - 0.5
    pixels = np.floor(centres - radius) + 1 + np.arange(math.ceil(2 * radius))
    weights = np.maximum(1 - np.abs(pixels - centres) / radius, 0)
    weights[(pixels < 0) | (pixels >= old_length)] = 0
    weights /= weights.sum(axis=1, keepdims=True)
    return pixels.clip(0, old_length - 1).astype(np.int32), weights.astype(np.float32)
