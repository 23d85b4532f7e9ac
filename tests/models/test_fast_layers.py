"""The faster kernels against the stock layers that they stand in for."""

import numpy as np
import pytest

from dml.backend import keras, tf
from dml.models.fast_layers import speed_up


def effects(model, x):
    @tf.function
    def run():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = model(x, training=True)
            loss = tf.reduce_sum(
                tf.sin(y + tf.reshape(tf.range(float(y.shape.num_elements())), y.shape))
            )
        return y, tape.gradient(loss, [x, *model.trainable_weights])

    return tf.nest.flatten([run(), model.get_weights(), model(x, training=False)])


@pytest.mark.parametrize(
    ("shape", "kind", "options"),
    [
        ((3, 2, 2, 4), "BatchNormalization", {"momentum": 0.6}),
        ((1, 1, 1, 4), "BatchNormalization", {}),
        ((5, 4), "BatchNormalization", {}),
        ((3, 4, 2, 4), "BatchNormalization", {"scale": False, "center": False}),
        ((3, 4, 2, 4), "BatchNormalization", {"trainable": False}),
        ((3, 2, 2, 4), "Conv2D", {"filters": 5, "kernel_size": 3}),
        ((3, 2, 7, 4), "Conv2D", {"filters": 5, "kernel_size": 3, "strides": 2}),
        ((3, 1, 1, 4), "Conv2D", {"filters": 6, "kernel_size": (4, 5), "groups": 2}),
    ],
)
def test_outputs_gradients_and_statistics_are_unchanged(shape, kind, options):
    padding = {"padding": "same"} if kind == "Conv2D" else {}
    layer = getattr(keras.layers, kind)(**options, **padding)
    stock = keras.Sequential([keras.Input(shape[1:]), layer])
    fast = keras.models.clone_model(stock)
    fast.set_weights(stock.get_weights())
    speed_up(fast)
    x = tf.constant(np.random.default_rng(0).normal(1, 2, shape), tf.float32)
    for actual, expected in zip(effects(fast, x), effects(stock, x), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
