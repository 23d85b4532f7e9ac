"""An affine spatial transformer (Jaderberg et al. 2015), which starts as the identity.

Importing this module loads Keras, and tells it about the one layer that is not a stock one.
"""

import numpy as np

from dml.backend import Tensor, keras, tf
from dml.nets.layers import conv_norm_relu
from dml.nets.resize import resize

SIDE = 32  # of the copy that the transform is estimated from
REACH = 0.1  # damps the transform, so that the first updates do not throw the image out of view


def aligned(images: Tensor, antialias: bool = True) -> Tensor:
    layers = keras.layers
    x = resize(images, (SIDE, SIDE), "align_resize", antialias)
    for index, width in enumerate((8, 16, 32), 1):
        x = conv_norm_relu(x, width, 3, f"align_conv{index}", stride=2)
    x = layers.AveragePooling2D(2, name="align_pool")(x)
    x = layers.Flatten(name="align_flat")(x)
    x = layers.Dense(6, kernel_initializer="zeros", name="align_transform", dtype="float32")(x)
    change = layers.Rescaling(REACH, name="align_damp", dtype="float32")(x)
    return Warp(name="align_warp", dtype="float32")([images, change])


@keras.saving.register_keras_serializable("dml")
class Warp(keras.layers.Layer):
    """Samples images [b, h, w, c] bilinearly, repeating their edges.

    `change` [b, 6] is the 2x3 matrix less the identity, on (x, y, 1) with x and y in [-1, 1].
    """

    def compute_output_shape(self, shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
        return shapes[0]

    def call(self, inputs: list[Tensor]) -> Tensor:
        images, change = inputs
        _, height, width, channels = images.shape
        rows, columns = np.mgrid[:height, :width].reshape(2, -1).astype(np.float32)
        half_x, half_y = (width - 1) / 2, (height - 1) / 2
        grid = np.stack([columns / half_x - 1, rows / half_y - 1, np.ones_like(rows)])
        x = tf.clip_by_value(columns + half_x * (change[:, :3] @ grid), 0, width - 1)
        y = tf.clip_by_value(rows + half_y * (change[:, 3:] @ grid), 0, height - 1)
        left, top = tf.minimum(tf.floor(x), width - 2), tf.minimum(tf.floor(y), height - 2)
        left, top = tf.stop_gradient(left), tf.stop_gradient(top)
        starts = tf.range(tf.shape(images)[0])[:, None] * (height * width)
        corner = starts + tf.cast(top, tf.int32) * width + tf.cast(left, tf.int32)
        pixels = tf.reshape(images, (-1, channels))
        a, b, c, d = (tf.gather(pixels, corner + offset) for offset in (0, 1, width, width + 1))
        across, down = (x - left)[..., None], (y - top)[..., None]
        blend = (1 - down) * (a + across * (b - a)) + down * (c + across * (d - c))
        return tf.reshape(blend, (-1, height, width, channels))
