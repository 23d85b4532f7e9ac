"""Changes to a TensorFlow Lite model, for which the converter has no option."""

from typing import Any

import numpy as np


def edited(content: bytes) -> bytes:
    """Returns the model with short tensor names, and no depthwise input quantised on the fly."""
    from tensorflow.lite.python import schema_py_generated as schema
    from tensorflow.lite.tools import flatbuffer_utils

    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
    for graph in model.subgraphs:
        _convolve_depthwise_in_float(model, graph, schema)
        ends = {*graph.inputs, *graph.outputs}
        for index, tensor in enumerate(graph.tensors):
            if index not in ends:  # the converter's names are a twentieth of a small file
                tensor.name = str(index).encode()
    return flatbuffer_utils.convert_object_to_bytearray(model)


def with_buffer(content: bytes, name: str, data: bytes) -> bytes:
    """Returns the model with one more entry in its list of metadata."""
    from tensorflow.lite.python import schema_py_generated as schema
    from tensorflow.lite.tools import flatbuffer_utils

    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
    buffer, entry = schema.BufferT(), schema.MetadataT()
    buffer.data = np.frombuffer(data, np.uint8)
    entry.name, entry.buffer = name, len(model.buffers)
    model.buffers.append(buffer)
    model.metadata = [*(model.metadata or []), entry]
    return flatbuffer_utils.convert_object_to_bytearray(model)


def _convolve_depthwise_in_float(model: Any, graph: Any, schema: Any) -> None:
    """Puts a DEQUANTIZE op between each int8 depthwise kernel and its float convolution.

    Without one, the runtime rounds the convolution's input to one range for all channels. That
    wipes out the small ones, on each of which an output channel depends alone. The kernel stays
    int8 in the file, and the runtime expands it once.
    """
    kinds, types = schema.BuiltinOperator, schema.TensorType
    added = []
    for operator in graph.operators:
        if model.operatorCodes[operator.opcodeIndex].builtinCode != kinds.DEPTHWISE_CONV_2D:
            continue
        source, kernel, *rest = operator.inputs
        if (graph.tensors[source].type, graph.tensors[kernel].type) != (types.FLOAT32, types.INT8):
            continue
        expanded, dequantise = schema.TensorT(), schema.OperatorT()
        expanded.shape, expanded.type = graph.tensors[kernel].shape, types.FLOAT32
        dequantise.opcodeIndex = len(model.operatorCodes)
        dequantise.inputs, dequantise.outputs = [kernel], [len(graph.tensors)]
        operator.inputs = [source, len(graph.tensors), *rest]
        graph.tensors.append(expanded)
        added.append(dequantise)
    if added:
        code = schema.OperatorCodeT()
        code.builtinCode = code.deprecatedBuiltinCode = kinds.DEQUANTIZE
        code.version = 5  # the first with a scale for each channel
        model.operatorCodes.append(code)
        graph.operators = [*added, *graph.operators]
