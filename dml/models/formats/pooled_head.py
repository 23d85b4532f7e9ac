"""Finds the feature map that a model's file averages, and the kernel from there to its classes.

Each reader walks back from the probabilities. It passes what keeps the classes' order, multiplies
the dense layers together, and ends at the mean over the positions.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dml.models.card import Card
from dml.models.formats import keras_file, onnx_file, tflite_file
from dml.system.backend import keras
from dml.system.private_api import call_that_made

KERAS_PASSED = ("Softmax", "Activation", "Rescaling", "Dropout", "UnitNormalization")
ONNX_PASSED = ("Softmax", "Sigmoid", "Add", "Mul", "Squeeze", "Reshape", "Flatten", "Identity")
TFLITE_PASSED = ("SOFTMAX", "LOGISTIC", "MUL", "QUANTIZE", "DEQUANTIZE", "RESHAPE")


class PooledHead(NamedTuple):
    """A function from an input [1, *shape] to its map [h, w, c], and a kernel [c, classes]."""

    feature_map: Callable[[np.ndarray], np.ndarray]
    kernel: np.ndarray


def of_keras(path: Path, card: Card, allow_code: bool) -> PooledHead | None:
    """Returns the head of a `.keras` file, or None if it is of another kind."""
    model = keras_file.load(path, card, allow_code)
    tensor, kernel = model.output["probabilities"], None
    while (call := call_that_made(tensor)).inputs:
        layer, tensor = call.layer, call.inputs[0]
        if isinstance(layer, keras.layers.GlobalAveragePooling2D) and kernel is not None:
            front = keras.Model(model.input, tensor)
            return PooledHead(lambda image: np.array(front(image, training=False))[0], kernel)  # noqa: B023
        if isinstance(layer, keras.layers.Dense) and layer.activation is keras.activations.linear:
            kernel = _before(layer.kernel.numpy(), kernel)
        elif type(layer).__name__ not in KERAS_PASSED:
            break
    return None


def of_onnx(path: Path, card: Card, allow_code: bool) -> PooledHead | None:
    """Does the same for an ONNX file."""
    import onnx

    model = onnx.load_from_string(path.read_bytes())
    makers = {name: node for node in model.graph.node for name in node.output}
    constants = {each.name: each for each in model.graph.initializer}
    name, kernel = "probabilities", None
    while (node := makers.get(name)) and (found := [x for x in node.input if x not in constants]):
        name = found[0]
        if node.op_type == "GlobalAveragePool" and kernel is not None:
            model.graph.output.append(onnx.ValueInfoProto(name=name))
            session = onnx_file.open_session(model.SerializeToString())
            return PooledHead(
                lambda image: session.run([name], {"images": image})[0][0].transpose(1, 2, 0),  # noqa: B023
                kernel,
            )
        if node.op_type == "MatMul" and node.input[1] in constants:
            kernel = _before(onnx.numpy_helper.to_array(constants[node.input[1]]), kernel)
        elif node.op_type not in ONNX_PASSED or found[1:]:
            break
    return None


def of_tflite(path: Path, card: Card, allow_code: bool) -> PooledHead | None:
    """Does the same for a TensorFlow Lite file, in float or int8."""
    from dml.models.formats import tflite_graph

    model = tflite_graph.parse(content := path.read_bytes())
    graph, kernel = model.subgraphs[0], None
    makers = {operator.outputs[0]: operator for operator in graph.operators}
    outputs = model.signatureDefs[0].outputs
    index = next(each.tensorIndex for each in outputs if each.name == b"probabilities")
    while operator := makers.get(index):
        kind, index = tflite_graph.name_of(model, operator), operator.inputs[0]
        if kind in ("MEAN", "AVERAGE_POOL_2D") and kernel is not None:
            is_whole = np.prod(graph.tensors[operator.outputs[0]].shape) == len(kernel)
            is_map = is_whole and len(graph.tensors[index].shape) == 4
            return (
                PooledHead(tflite_file.tensor_of(content, card, index), kernel) if is_map else None
            )
        if kind == "FULLY_CONNECTED" and not operator.builtinOptions.fusedActivationFunction:
            weights = tflite_graph.values_of(model, graph.tensors[operator.inputs[1]])
            if not weights.size:
                break
            kernel = _before(weights.T, kernel)
        elif kind not in TFLITE_PASSED:
            break
    return None


def _before(kernel: np.ndarray, later: np.ndarray | None) -> np.ndarray:
    return kernel if later is None else kernel @ later


READERS = {keras_file.SUFFIX: of_keras, onnx_file.SUFFIX: of_onnx, tflite_file.SUFFIX: of_tflite}
