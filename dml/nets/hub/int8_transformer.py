"""A frozen vision transformer in ONNX Runtime with int8 products, which is its fastest on a CPU.

For DINOv2-small at 140 pixels on an AVX2 core, an image takes 33 ms against 54 ms in float and
about 75 ms in TensorFlow, and its centred embedding keeps a cosine of 0.99. The graph is written
straight from the weights, since converting the Keras model would take longer than a short pass.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from dml.nets.hub import transformer

LEVELS = 63  # of a weight, on each side of zero. With 127, AVX2's sums of two products overflow
OPSET, CONTRIBUTED = 17, "com.microsoft"

Projection = tuple[np.ndarray | None, np.ndarray]


def embedder(name: str, size: tuple[int, int]) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
    """Returns a function from images [b, *size, 3] in 0..255 to embeddings, and the parameters.

    The function uses one core, and several threads may call it. Each image is quantised by itself,
    so its embedding does not depend on its batch.
    """
    weights = transformer.Weights.of(name)
    patch, (scale, offset) = weights.architecture.patch, transformer.describe(name).normalisation
    height, width = map(weights.architecture.nearest_side, size)
    with transformer.naming_a_missing_weight(name):
        projection = weights.patch_projection(height // patch, width // patch)
        encode, parameters = encoder(weights, projection, "layernorm", "Gelu")

    def embed(image: np.ndarray) -> np.ndarray:
        pixels = cv2.resize(image.astype(np.float32), (width, height)) * scale + offset
        tokens = encode(np.pad(patches(pixels, patch), ((1, 0), (0, 0))))  # the class token first
        return np.concatenate([tokens[0], tokens[1:].mean(axis=0)])

    return lambda images: np.stack(list(map(embed, images))), parameters


def patches(pixels: np.ndarray, side: int) -> np.ndarray:
    """Cuts an image [h, w, 3] into squares, and returns each as a row."""
    rows, columns = (length // side for length in pixels.shape[:2])
    whole = pixels[: rows * side, : columns * side]
    return whole.reshape(rows, side, columns, -1).swapaxes(1, 2).reshape(rows * columns, -1)


def encoder(
    weights: transformer.Weights,
    projection: Projection,
    last_norm: str,
    activation: str,
    in_float: bool = False,
) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
    """Returns a function from inputs [tokens, values] to the last tokens, and its parameters.

    Args:
        projection: The kernel that makes tokens of the inputs, if they are not yet, and a bias
            [tokens, width].
        last_norm: The name of the layer norm after the last block.
        activation: The operator in each block's second half.
        in_float: Whether the products stay in float32, for a model that int8 harms.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    onnxruntime.disable_telemetry_events()
    graph = _Graph(weights, in_float)
    model = graph.model(projection, last_norm, activation)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def encode(inputs: np.ndarray) -> np.ndarray:
        return session.run(None, {"inputs": inputs[None].astype(np.float32)})[0][0]

    return encode, sum(constant.size for constant in graph.constants.values())


class _Graph:
    """Collects the nodes of a transformer. A tensor is known by its name."""

    def __init__(self, weights: transformer.Weights, in_float: bool) -> None:
        self._weights, self._in_float, self._nodes = weights, in_float, list[Any]()
        self.constants: dict[str, np.ndarray] = {}

    def model(self, projection: Projection, last_norm: str, activation: str) -> bytes:
        """Returns the ONNX file from `inputs` [1, tokens, values] to the last tokens."""
        from onnx import TensorProto, helper, numpy_helper

        kernel, biases = projection
        x = "inputs" if kernel is None else self._apply("MatMul", "inputs", kernel)
        x = self._apply("Add", x, biases)
        for block in self._weights.blocks():
            y = self._norm(x, block.norm1)
            by_role = (self._dense(y, source) for source in (block.query, block.key, block.value))
            heads = self._weights.architecture.heads
            y = self._apply("MultiHeadAttention", *by_role, domain=CONTRIBUTED, num_heads=heads)
            x = self._apply("Add", x, self._dense(y, block.mix, block.scale1))
            y = self._dense(self._norm(x, block.norm2), block.expand)
            y = self._apply(activation, y, domain=CONTRIBUTED)
            x = self._apply("Add", x, self._dense(y, block.project, block.scale2))
        values = biases.shape[1] if kernel is None else len(kernel)
        ends = {"inputs": (1, len(biases), values), self._norm(x, last_norm): None}
        first, last = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, ends[n])] for n in ends)
        constants = [numpy_helper.from_array(value, key) for key, value in self.constants.items()]
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(CONTRIBUTED, 1)]
        graph = helper.make_graph(self._nodes, "transformer", first, last, constants)
        return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()

    def _apply(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        from onnx import helper

        output = f"node{len(self._nodes)}"
        names = [x if isinstance(x, str) else f"{output}/{n}" for n, x in enumerate(inputs)]
        for name, x in zip(names, inputs, strict=True):
            if not isinstance(x, str):
                self.constants[name] = x if x.dtype == np.int8 else x.astype(np.float32)
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _dense(self, x: str, source: str, layer_scale: np.ndarray | None = None) -> str:
        kernel, bias = self._weights.dense(source)
        factor = 1 if layer_scale is None else layer_scale
        if self._in_float:
            return self._apply("Add", self._apply("MatMul", x, kernel * factor), bias * factor)
        steps = np.abs(kernel).max(axis=0) / LEVELS + 1e-12
        inputs = x, np.rint(kernel / steps).astype(np.int8), steps * factor, "", bias * factor
        return self._apply("DynamicQuantizeMatMul", *inputs, domain=CONTRIBUTED)

    def _norm(self, x: str, source: str) -> str:
        epsilon = self._weights.architecture.epsilon
        return self._apply("LayerNormalization", x, *self._weights.norm(source), epsilon=epsilon)
