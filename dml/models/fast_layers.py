"""Faster ways to compute two stock Keras layers and a peer's resizing, with the same results.

They are set on the layer objects that train, so a saved model is still made of stock layers.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from dml.nets.resize import INPUT_RESIZE, filter_matrix
from dml.system.backend import Model, Tensor, keras, tf
from dml.system.private_api import all_layers, layers_after

MIN_FUSED_EPSILON = 1e-5  # cuDNN's batch norm takes no less


def speed_up(network: Model, at_inference: bool = True) -> None:
    """Replaces the computation of a network's batch norms and convolutions, where it can.

    `at_inference` says whether batch norm is also fused in inference mode. On a GPU, that op has no
    deterministic gradient, which a net needs if it trains with a part in that mode.
    """
    for layer in all_layers(network):
        if type(layer) is keras.layers.BatchNormalization and _can_fuse(layer):
            layer.call = functools.partial(_fused_batch_norm, layer, layer.call, at_inference)
        elif type(layer) is keras.layers.Conv2D and _can_pad(layer):
            layer.convolution_op = functools.partial(_convolve, layer, layer.convolution_op)
        elif layer.name == INPUT_RESIZE and isinstance(layer, keras.Model):
            layer.call = functools.partial(_resize_by_products, layer.output.shape[1:3])


def _can_fuse(layer: Model) -> bool:
    plain = not layer.synchronized and not getattr(layer, "renorm", False)
    channels_last = layer.axis in (-1, 3)
    return plain and channels_last and layer.trainable and layer.epsilon >= MIN_FUSED_EPSILON


def _can_merge(layer: Model) -> bool:
    """Returns whether a batch norm is followed only by layers that oneDNN is known to handle.

    At inference TensorFlow merges the fused op with the convolution before it and the activation
    after it. It does so for some activations that oneDNN then refuses, such as tanh and mish.
    """

    def is_safe(after: Model) -> bool:
        if type(after) is keras.layers.Activation:
            return after.activation in (keras.activations.relu, keras.activations.silu)
        return type(after) in (keras.layers.ReLU, keras.layers.Add)

    following = layers_after(layer)
    return bool(following) and all(map(is_safe, following))


def _fused_batch_norm(
    layer: Model,
    stock_call: Callable[..., Tensor],
    at_inference: bool,
    inputs: Tensor,
    training: bool | None = None,
    mask: Tensor = None,
) -> Tensor:
    """Normalises with one op forward and one backward, where Keras makes about twenty passes."""
    channels = inputs.shape[-1]
    count = (inputs.shape.num_elements() or 0) // channels
    is_plain = mask is None and inputs.shape.rank == 4 and count >= 2
    if not is_plain or not (training or (at_inference and _can_merge(layer))):
        return stock_call(inputs, training=training, mask=mask)
    outputs, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=inputs,
        scale=layer.gamma.value if layer.scale else tf.ones(channels),
        offset=layer.beta.value if layer.center else tf.zeros(channels),
        mean=[] if training else layer.moving_mean.value,
        variance=[] if training else layer.moving_variance.value,
        epsilon=layer.epsilon,
        is_training=bool(training),
    )
    if not training:  # TensorFlow then merges it into the convolution before it
        return outputs
    variance *= (count - 1) / count  # the op gives the unbiased variance, and Keras keeps this one
    for moving, value in ((layer.moving_mean.value, mean), (layer.moving_variance.value, variance)):
        moving.assign_sub((moving - tf.stop_gradient(value)) * (1 - layer.momentum))
    return outputs


def _can_pad(layer: Model) -> bool:
    plain = layer.dilation_rate == (1, 1) and layer.data_format == "channels_last"
    return plain and layer.padding == "same"


def _convolve(
    layer: Model, stock_op: Callable[..., Tensor], inputs: Tensor, kernel: Tensor
) -> Tensor:
    """Convolves, and pads explicitly a feature map that is smaller than the kernel.

    Left to pad such a map itself, oneDNN takes about 80 times as long over the kernel's gradient.
    """
    axes = list(zip(inputs.shape[1:3], layer.kernel_size, layer.strides, strict=True))
    if all(side is None or side >= size for side, size, _ in axes):
        return stock_op(inputs, kernel)
    paddings = []
    for side, size, stride in axes:
        total = max((math.ceil(side / stride) - 1) * stride + size - side, 0)
        paddings.append((total // 2, total - total // 2))
    padded = tf.pad(inputs, [(0, 0), *paddings, (0, 0)])
    return keras.ops.conv(padded, kernel, layer.strides, "valid")


def _resize_by_products(size: tuple[int, int], inputs: Tensor, **options: object) -> Tensor:
    """Two matrix products take a fraction of the time of the gathers that can be exported."""
    _, height, width, channels = inputs.shape
    down = filter_matrix(height, size[0])
    across = np.kron(filter_matrix(width, size[1]).T, np.eye(channels, dtype=np.float32))
    rows = tf.cast(down, inputs.dtype) @ tf.reshape(inputs, (-1, height, width * channels))
    columns = tf.reshape(rows, (-1, width * channels)) @ tf.cast(across, inputs.dtype)
    return tf.reshape(columns, (-1, *size, channels))
