"""Nets and losses that build and train in a moment. Tests name them as `module:function`."""

from dml.system.backend import keras, tf


def linear(input_shape, classes):
    layers = keras.layers
    return keras.Sequential([keras.Input(input_shape), layers.Flatten(), layers.Dense(classes)])


def sigmoids(input_shape, classes):
    model = linear(input_shape, classes)
    model.add(keras.layers.Activation("sigmoid"))
    return model


def plain(input_shape):
    """Without batch norm or dropout, so the number of towers cannot matter."""
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input(input_shape),
            layers.Conv2D(6, 3, 2, activation="tanh"),
            layers.Flatten(),
            layers.Dense(12, "tanh"),
        ]
    )


def normed(input_shape):
    """With every kind of state: weights, batch-norm statistics and dropout."""
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input(input_shape),
            layers.Conv2D(8, 3, 2, use_bias=False),
            layers.BatchNormalization(momentum=0.8),
            layers.ReLU(),
            layers.Dropout(0.2),
            layers.Flatten(),
        ]
    )


def with_own_layer(input_shape):
    class Doubled(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    layers = [keras.Input(input_shape), keras.layers.Flatten(), keras.layers.Dense(5), Doubled()]
    return keras.Sequential(layers)


def squared_error(labels, logits):
    return tf.square(labels - tf.nn.softmax(logits))


def maps(input_shape):
    """As `plain`, with a feature map for the losses that need one."""
    convolution = keras.layers.Conv2D(5, 3, 2, activation="tanh")
    return keras.Sequential([keras.Input(input_shape), convolution])


def logit_error(student_logits, target_logits):
    return tf.square(student_logits - target_logits)


def with_elu(input_shape):
    return keras.Sequential([keras.Input(input_shape), keras.layers.Conv2D(4, 3, activation="elu")])


def blind(input_shape):
    """It sees one pixel, in which the shapes do not differ."""
    corner = keras.layers.Cropping2D([(0, side - 1) for side in input_shape[:2]])
    layers = [keras.Input(input_shape), corner, keras.layers.Flatten(), keras.layers.Dense(4)]
    return keras.Sequential(layers)
