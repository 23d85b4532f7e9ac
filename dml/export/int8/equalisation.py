"""Evens out the sizes of a net's channels before it is quantised, and keeps what it computes.

int8 gives all channels of an activation one range, so the small ones lose their detail. A ReLU
commutes with a positive factor, which can therefore move from a channel into the kernel that reads
it. That is cross-layer equalisation: Nagel et al. 2019, "Data-Free Quantization Through Weight
Equalization and Bias Correction". Here the factors come from the activations that real images give.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dml.export.int8.calibration import Calibration
from dml.system.backend import Model, Tensor, keras
from dml.system.private_api import LayerCall, calls_of

MAX_FACTOR = 32  # a channel that hardly answers these images may still answer others


class Link(NamedTuple):
    """A batch norm whose only use is one convolution, directly or through a ReLU.

    Attributes:
        pooled: The dense layers that read its mean too, as those of the familiarity do.
    """

    norm: Model
    activation: Tensor
    reader: Model
    pooled: list[Model]


def equalise(model: Model, calibration: Calibration) -> None:
    """Changes a model's weights in place, given its activations on training images."""
    for link in list(_links(model)):
        sizes = calibration.peaks[id(link.activation)].max(axis=0)
        factors = (sizes.max() + 1e-12) / (sizes + 1e-12)
        if type(link.reader) is keras.layers.Conv2D:
            # Its kernel has one scale for all input channels, so the two share the harm.
            factors = np.sqrt(factors)
        factors = np.minimum(factors, MAX_FACTOR)
        link.norm.gamma.assign(link.norm.gamma.numpy() * factors)
        link.norm.beta.assign(link.norm.beta.numpy() * factors)
        for layer in (link.reader, *link.pooled):
            layer.kernel.assign(layer.kernel.numpy() / factors[:, None])


def _links(model: Model) -> Iterator[Link]:
    layers, calls = keras.layers, calls_of(model)
    outputs = {id(tensor) for tensor in model.outputs}

    def readers(tensor: Tensor) -> list[LayerCall]:
        """Returns the calls that read a tensor, or none if it is an output."""
        found = [call for call in calls if any(each is tensor for each in call.inputs)]
        return [] if id(tensor) in outputs else found

    def only_reader(tensor: Tensor) -> LayerCall | None:
        return found[0] if len(found := readers(tensor)) == 1 else None

    def dense_after(call: LayerCall) -> Model | None:
        is_mean = type(call.layer) is layers.GlobalAveragePooling2D
        after = only_reader(call.outputs[0]) if is_mean else None
        is_dense = after and type(after.layer) is layers.Dense and is_called_once(after.layer)
        return after.layer if after and is_dense else None

    def is_called_once(layer: Model) -> bool:
        return sum(call.layer is layer for call in calls) == 1

    for call in calls:
        norm = call.layer
        if type(norm) is not layers.BatchNormalization or not (norm.scale and norm.center):
            continue
        tensor, after = call.outputs[0], only_reader(call.outputs[0])
        if after and type(relu := after.layer) is layers.ReLU:
            if relu.max_value is not None or relu.threshold:
                continue
            tensor = after.outputs[0]
        others = [each for each in readers(tensor) if not dense_after(each)]
        if len(others) != 1 or norm.axis not in (-1, 3):
            continue
        reader = others[0].layer
        is_dense = type(reader) is layers.Conv2D and reader.groups == 1
        is_depthwise = type(reader) is layers.DepthwiseConv2D
        if (is_dense or is_depthwise) and is_called_once(norm) and is_called_once(reader):
            yield Link(norm, tensor, reader, list(filter(None, map(dense_after, readers(tensor)))))
