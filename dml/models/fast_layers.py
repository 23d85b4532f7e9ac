"""Faster kernels for stock Keras layers, with the same maths.

They are set on the instances that train, so a saved model is still made of stock layers.
"""

import functools

from dml.backend import Model, Tensor, keras, tf
from dml.models.network import all_layers


def speed_up(network: Model) -> None:
    for layer in all_layers(network):
        if type(layer) is keras.layers.BatchNormalization and _fusable(layer):
            layer.call = functools.partial(_fused_batch_norm, layer, layer.call)
        elif type(layer) is keras.layers.Conv2D and _paddable(layer):
            layer.convolution_op = functools.partial(_convolve, layer, layer.convolution_op)


def _fusable(layer: Model) -> bool:
    plain = not layer.synchronized and not getattr(layer, "renorm", False)
    return plain and layer.axis in (-1, 3) and layer.trainable and layer.epsilon >= 1e-5


def _fused_batch_norm(
    layer: Model, stock: Model, inputs: Tensor, training: bool | None = None, mask: Tensor = None
) -> Tensor:
    """One kernel forward and one backward, where Keras makes about twenty passes over the data."""
    channels = inputs.shape[-1]
    count = (inputs.shape.num_elements() or 0) // channels
    if mask is not None or inputs.shape.rank != 4 or count < 2:
        return stock(inputs, training=training, mask=mask)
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
    variance *= (count - 1) / count  # the kernel reports the unbiased one, and Keras keeps this
    for moving, value in ((layer.moving_mean.value, mean), (layer.moving_variance.value, variance)):
        moving.assign_sub((moving - tf.stop_gradient(value)) * (1 - layer.momentum))
    return outputs


def _paddable(layer: Model) -> bool:
    plain = layer.dilation_rate == (1, 1) and layer.data_format == "channels_last"
    return plain and layer.padding == "same"


def _convolve(layer: Model, stock: Model, inputs: Tensor, kernel: Tensor) -> Tensor:
    """oneDNN's kernel gradient is about 80 times slower on a map smaller than the kernel."""
    sides = list(zip(inputs.shape[1:3], layer.kernel_size, layer.strides, strict=True))
    if all(side is None or side >= size for side, size, _ in sides):
        return stock(inputs, kernel)
    totals = [max((-(-side // step) - 1) * step + size - side, 0) for side, size, step in sides]
    padded = tf.pad(inputs, [(0, 0), *((n // 2, n - n // 2) for n in totals), (0, 0)])
    return keras.ops.conv(padded, kernel, layer.strides, "valid")
