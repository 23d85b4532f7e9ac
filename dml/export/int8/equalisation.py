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
from dml.system.private_api import calls_of

MAX_FACTOR = 32  # a channel that hardly answers these images may still answer others


class Link(NamedTuple):
    """A batch norm whose only use is one convolution, directly or through a ReLU."""

    norm: Model
    activation: Tensor
    reader: Model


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
        link.reader.kernel.assign(link.reader.kernel.numpy() / factors[:, None])


def _links(model: Model) -> Iterator[Link]:
    layers, calls = keras.layers, calls_of(model)
    outputs = {id(tensor) for tensor in model.outputs}

    def only_reader(tensor: Tensor) -> Model | None:
        readers = [call for call in calls if any(each is tensor for each in call.inputs)]
        return readers[0] if len(readers) == 1 and id(tensor) not in outputs else None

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
            tensor, after = after.outputs[0], only_reader(after.outputs[0])
        if not after or norm.axis not in (-1, 3):
            continue
        reader = after.layer
        is_dense = type(reader) is layers.Conv2D and reader.groups == 1
        is_depthwise = type(reader) is layers.DepthwiseConv2D
        if (is_dense or is_depthwise) and is_called_once(norm) and is_called_once(reader):
            yield Link(norm, tensor, reader)
