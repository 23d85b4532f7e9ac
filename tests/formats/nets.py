"""The nets of the stored runs. Their checkpoints depend on these layers, so change none."""


def normed(input_shape):
    """A backbone with a feature map and two batch norms of one shape, and without dropout."""
    import keras

    layers = [keras.Input(input_shape)]
    for _ in range(2):
        layers.append(keras.layers.Conv2D(6, 3, 2, use_bias=False))
        layers.append(keras.layers.BatchNormalization(momentum=0.8))
        layers.append(keras.layers.ReLU())
    return keras.Sequential(layers)


def nested_classifier(seed):
    """A classifier of 12x12 colour images with two blocks, each with `conv` and `conv_1`.

    Release 1 gives two of these layers one name, so it optimises only 8 of the 10 weights. All four
    convolutions have one shape, so state that is restored to the wrong one raises no error.
    """
    import keras

    layers = keras.layers
    keras.utils.set_random_seed(seed)

    def block(name):
        convolutions = [
            layers.Conv2D(3, 3, activation="tanh", name=label) for label in ("conv", "conv_1")
        ]
        return keras.Sequential(convolutions, name=name)

    blocks = [block("first"), block("second")]
    return keras.Sequential([keras.Input((12, 12, 3)), *blocks, layers.Flatten(), layers.Dense(3)])
