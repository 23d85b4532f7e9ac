"""The faster layers against the stock layers that they stand in for."""

import numpy as np
import pytest

from dml.models.fast_layers import speed_up
from dml.system.backend import keras, tf

FUSED, PADDED, STOCK = {"FusedBatchNormV3"}, {"Pad"}, set()


def effects(model, x):
    """The outputs, gradients and statistics of a training call, and which fast ops it runs."""

    @tf.function
    def run():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = model(x, training=True)
            loss = tf.reduce_sum(
                tf.sin(y + tf.reshape(tf.range(float(y.shape.num_elements())), y.shape))
            )
        return y, tape.gradient(loss, [x, *model.trainable_weights])

    values = tf.nest.flatten([run(), model.get_weights(), model(x, training=False)])
    ops = {op.type for op in run.get_concrete_function().graph.get_operations()}
    return values, ops & (FUSED | PADDED)


@pytest.mark.parametrize(
    ("shape", "kind", "options", "fast_ops"),
    [
        ((3, 2, 2, 4), "BatchNormalization", {"momentum": 0.6}, FUSED),
        ((1, 1, 1, 4), "BatchNormalization", {}, STOCK),
        ((5, 4), "BatchNormalization", {}, STOCK),
        ((3, 4, 2, 4), "BatchNormalization", {"scale": False, "center": False}, FUSED),
        ((3, 4, 2, 4), "BatchNormalization", {"trainable": False}, STOCK),
        ((3, 3, 3, 4), "Conv2D", {"filters": 5, "kernel_size": 3}, STOCK),
        ((3, 2, 2, 4), "Conv2D", {"filters": 5, "kernel_size": 3}, PADDED),
        ((3, 2, 7, 4), "Conv2D", {"filters": 5, "kernel_size": 3, "strides": 2}, PADDED),
        ((3, 1, 1, 4), "Conv2D", {"filters": 6, "kernel_size": (4, 5), "groups": 2}, PADDED),
    ],
)
def test_the_fast_op_gives_the_same_outputs_gradients_and_statistics(
    shape, kind, options, fast_ops
):
    padding = {"padding": "same"} if kind == "Conv2D" else {}
    layer = getattr(keras.layers, kind)(**options, **padding)
    stock = keras.Sequential([keras.Input(shape[1:]), layer])
    fast = keras.models.clone_model(stock)
    fast.set_weights(stock.get_weights())
    speed_up(fast)
    x = tf.constant(np.random.default_rng(0).normal(1, 2, shape), tf.float32)

    actual, actual_ops = effects(fast, x)
    expected, stock_ops = effects(stock, x)

    assert (actual_ops, stock_ops) == (fast_ops, STOCK)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("activation", "fast_ops"), [("relu", FUSED), ("silu", FUSED), ("tanh", STOCK), ("mish", STOCK)]
)
def test_inference_works_whatever_follows_a_batch_norm(activation, fast_ops):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((6, 6, 3)),
            layers.Conv2D(8, 3, use_bias=False),
            layers.BatchNormalization(),
            layers.Activation(activation),
            layers.GlobalAveragePooling2D(),
        ]
    )
    x = tf.constant(np.random.default_rng(0).normal(1, 2, (4, 6, 6, 3)), tf.float32)
    expected = model(x, training=False)
    speed_up(model)

    infer = tf.function(lambda images: model(images, training=False)).get_concrete_function(x)

    assert {op.type for op in infer.graph.get_operations()} & FUSED == fast_ops
    np.testing.assert_allclose(infer(x), expected, atol=1e-5)


def test_a_peers_resizing_as_products_equals_the_one_that_is_saved():
    from dml.nets.resize import INPUT_RESIZE, resize

    images = keras.Input((20, 16, 3))
    model = keras.Model(images, resize(images, (12, 7), INPUT_RESIZE))
    x = tf.constant(np.random.default_rng(0).random((2, 20, 16, 3), np.float32))
    stock = model(x).numpy()
    speed_up(model)
    graph = tf.function(model).get_concrete_function(x)
    assert "MatMul" in {op.type for op in graph.graph.get_operations()}
    np.testing.assert_allclose(graph(x), stock, atol=1e-5)
