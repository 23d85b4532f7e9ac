"""Scales with which an integer-only file gives the same results in every runtime.

Runtimes round a few values differently. Those few grow from layer to layer, and with the
converter's own scales they changed 2% to 6% of the labels of flower and grocery photos between
LiteRT and TensorFlow Lite Micro. What is measured in one would then not quite hold in the other.
"""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from dml.models.formats import tflite_graph

HAIR = 5e-7  # a little more than the error of the float32 arithmetic that derives a multiplier
MEAN_HAIR = 5e-5  # LiteRT adds a mean's zero point before it rounds, which would lose the other
MAX_DIVISOR = 4096  # from about here on, the hair on an output of 255 exceeds every gap


def exact_multipliers(multipliers: np.ndarray) -> np.ndarray:
    """Returns multipliers, each a little larger, whose products with integers all round alike.

    A convolution scales its integer sum to its output by such a multiplier. TensorFlow Lite Micro
    rounds twice as it does so, and LiteRT once. The two differ only for products just below a half,
    and there are none if the multiplier is 1/q for an even q that is no power of two. A hair more
    makes an exact half round alike too. A multiplier of over a half is rounded only once.
    """
    divisors = 2 * np.floor(np.clip(1 / multipliers, 2, MAX_DIVISOR) / 2)
    powers = 2 ** np.ceil(np.log2(divisors))
    most = 1 / (1 / powers + 1.5 * 255 * HAIR)  # so that the hair on any output fits into the gap
    divisors = np.minimum(divisors, np.maximum(2 * np.floor(most / 2), 2))
    return np.where(multipliers < 0.5, (1 + HAIR) / divisors, multipliers)


def make_means_exact(model: schema.ModelT) -> None:
    """Widens the range of each mean that only a dense layer reads, until it rounds alike too."""
    graph = model.subgraphs[0]
    for operator in graph.operators:
        readers = [other for other in graph.operators if operator.outputs[0] in other.inputs]
        kinds = {tflite_graph.name_of(model, each) for each in readers}
        if tflite_graph.name_of(model, operator) != "MEAN" or kinds != {"FULLY_CONNECTED"}:
            continue
        source, mean = graph.tensors[operator.inputs[0]], graph.tensors[operator.outputs[0]]
        if source.type != schema.TensorType.INT8:
            continue
        count = math.prod(source.shape) // math.prod(mean.shape)
        unit = float(source.quantization.scale[0]) / count
        divisor = mean_divisor(float(mean.quantization.scale[0]) / unit, count)
        mean.quantization.scale = np.array([unit * divisor / (1 + MEAN_HAIR)], np.float32)


def mean_divisor(least: float, count: int) -> int:
    """Returns the even number, from `least` on, by which to divide a sum of `count` values.

    TensorFlow Lite Micro divides a mean's multiplier by the count, and does not normalise it again.
    So some divisors still leave products where its two roundings go astray. For a count just below
    a power of two all do, and a few means then differ by one level.
    """
    first = 2 * math.ceil(least / 2)

    def rounds_alike(divisor: int) -> bool:
        return math.frexp((1 + MEAN_HAIR) * count / divisor)[0] / math.frexp(count)[0] > 1.03

    return next(filter(rounds_alike, range(first, 2 * first + 1, 2)), first)


def keep_pixel_levels(model: schema.ModelT) -> None:
    """Makes the input's normalisation, `pixels * scale + offset`, pass its 256 levels unchanged.

    The converter drops a third of them between the two steps, and leaves the rest on exact halves.
    """
    graph = model.subgraphs[0]
    kinds = [tflite_graph.name_of(model, operator) for operator in graph.operators[:4]]
    if kinds != ["CAST", "QUANTIZE", "MUL", "ADD"]:
        return
    multiply, add = graph.operators[2:4]
    factor, scaled = (graph.tensors[index] for index in (multiply.inputs[1], multiply.outputs[0]))
    offset, result = (graph.tensors[index] for index in (add.inputs[1], add.outputs[0]))
    factors, offsets = (tflite_graph.values_of(model, tensor) for tensor in (factor, offset))
    if add.inputs[0] != multiply.outputs[0] or factors.size != 1 or offsets.size != 1:
        return
    step, zero_point = result.quantization.scale, result.quantization.zeroPoint
    if np.allclose(factors, step, rtol=1e-3, atol=0):  # else it has no level for each pixel
        scaled.quantization = schema.QuantizationParametersT(scale=step, zeroPoint=[-128])
        offset.quantization = schema.QuantizationParametersT(scale=step, zeroPoint=zero_point)
        tflite_graph.set_values(model, offset, np.array([-128], np.int8))
