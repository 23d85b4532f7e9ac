"""Measures a net's activations on the calibration images, and leaves out images with freak ones.

A tensor's int8 range reaches to its largest value on any of those images. A fine-tuned net may have
a channel that answers one photo forty times as strongly as any other. With that photo, all others
are left with a few levels, which cost 7 points on flowers. Without it, only its like saturate.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dml.system.backend import Model, Tensor, keras, tf
from dml.system.private_api import calls_of

BATCH_SIZE = 32
USUAL_QUANTILE, MAX_OVER_USUAL = 0.9, 1.2  # of the images' largest values in one feature map


@dataclass(frozen=True)
class Calibration:
    """Images, and how strongly a model answers them.

    Attributes:
        images: uint8 [n, *shape].
        peaks: For each feature map that a kernel or a mean reads, by the `id` of its Keras tensor,
            the largest absolute value of each channel, [n, channels].
    """

    images: np.ndarray
    peaks: Mapping[int, np.ndarray]

    @classmethod
    def of(cls, model: Model, images: np.ndarray) -> "Calibration":
        """Runs a model on uint8 training images."""
        maps = {
            id(tensor): tensor
            for call in calls_of(model)
            if hasattr(call.layer, "kernel")
            or isinstance(call.layer, keras.layers.GlobalAveragePooling2D)
            for tensor in call.inputs
            if len(tensor.shape) == 4
        }
        if not maps:
            return cls(images, {})
        probe = keras.Model(model.input, list(maps.values()))

        @tf.function(autograph=False)
        def peaks(batch: Tensor) -> list[Tensor]:
            outputs = keras.tree.flatten(probe(batch, training=False))
            return [tf.reduce_max(tf.abs(tf.cast(x, tf.float32)), axis=(1, 2)) for x in outputs]

        count = len(images)
        rows = np.arange(-(-count // BATCH_SIZE) * BATCH_SIZE).reshape(-1, BATCH_SIZE) % count
        by_map = zip(maps, *(peaks(images[batch]) for batch in rows), strict=True)
        return cls(images, {key: np.vstack(parts)[:count] for key, *parts in by_map})

    def without_freaks(self, outliers: int = 0) -> "Calibration":
        """Returns the images that stretch no range far beyond the others', and at least half.

        The last `outliers` images all stay. They widen the ranges, so that unfamiliar images do not
        saturate and pass for known ones.
        """
        excess = np.zeros(len(self.images))
        for by_channel in self.peaks.values():
            largest = by_channel.max(axis=1)
            usual = np.quantile(largest, USUAL_QUANTILE, method="lower")
            excess = np.maximum(excess, largest / (usual + 1e-12))
        kept = excess <= max(MAX_OVER_USUAL, np.median(excess))
        kept[len(kept) - outliers :] = True
        return Calibration(self.images[kept], {key: x[kept] for key, x in self.peaks.items()})
