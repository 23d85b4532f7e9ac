"""The pieces that the nets share. All are stock Keras layers, so a saved net loads anywhere."""

from dml.backend import Tensor, keras

# With Keras's 0.99, the moving statistics lag so far that a short run evaluates at chance.
MOMENTUM = 0.9


def conv(x: Tensor, width: int, kernel: int, name: str, stride: int = 1) -> Tensor:
    """A convolution without a bias, which the batch norm after it would cancel."""
    return keras.layers.Conv2D(
        width, kernel, stride, "same", use_bias=False, kernel_initializer="he_normal", name=name
    )(x)


def norm(x: Tensor, name: str) -> Tensor:
    return keras.layers.BatchNormalization(momentum=MOMENTUM, epsilon=1e-5, name=name)(x)


def norm_relu(x: Tensor, name: str, ceiling: float | None = None) -> Tensor:
    return keras.layers.ReLU(ceiling, name=f"{name}_relu")(norm(x, f"{name}_bn"))


def conv_norm_relu(x: Tensor, width: int, kernel: int, name: str, stride: int = 1) -> Tensor:
    return norm_relu(conv(x, width, kernel, name, stride), name)


def pool(x: Tensor) -> Tensor:
    """[b, h, w, c] -> [b, c]."""
    return keras.layers.GlobalAveragePooling2D(name="global_pool")(x)
