"""ONNX, with the card in the metadata under the key `dml`."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from dml.models import raw_input
from dml.models.card import Card
from dml.models.formats.base import Runtime, output_names
from dml.models.formats.keras_file import as_tf_function
from dml.system import environment
from dml.system.backend import Model
from dml.system.paths import plain_path

SUFFIX = ".onnx"
OPSET = 17


def write(model: Model, card: Card, path: Path) -> None:
    """Converts the model with tf2onnx."""
    function = as_tf_function(model, card)
    try:
        with environment.restoring("TF2ONNX_"):
            # Else it copies the whole graph before each optimizer, in case that one fails.
            os.environ["TF2ONNX_CATCH_ERRORS"] = "false"
            converted = _convert(function)
    except Exception:  # now it leaves out an optimizer that fails
        converted = _convert(function)
    converted.graph.output.sort(key=lambda output: output_names(card).index(output.name))
    converted.graph.input[0].doc_string = raw_input.describe(card)
    if card.pixel_range:
        converted.metadata_props.add(key="pixel_range", value=json.dumps(card.pixel_range))
    converted.metadata_props.add(key="dml", value=card.to_json())
    path.write_bytes(converted.SerializeToString())


def _convert(function: Any) -> Any:
    import tf2onnx  # only now that TensorFlow is loaded with our settings

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    converted, _ = tf2onnx.convert.from_function(
        function,
        function.input_signature,
        opset=OPSET,
        custom_op_handlers={"Erfc": (_one_minus_erf, [])},
    )
    return converted


def read_card(path: Path) -> Card | None:
    """Returns the card in the file's metadata, or None if it has none or is not ONNX."""
    try:
        text = open_session(path).get_modelmeta().custom_metadata_map["dml"]
    except Exception:  # ONNX Runtime's errors share no other base
        return None
    return Card.from_json(text, path)


def load_runtime(path: Path, card: Card, allow_code: bool) -> Runtime:
    """Opens the file in ONNX Runtime, on one CPU thread."""
    session, names = open_session(path), output_names(card)
    return lambda images: dict(zip(names, session.run(names, {"images": images}), strict=True))


def open_session(model: Path | bytes, threads: int = 1) -> Any:
    """Opens any ONNX file or its content on the CPU. With 0 `threads`, it takes every core."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4  # fatal errors only
    if isinstance(model, bytes):
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    with plain_path(model) as plain:
        return onnxruntime.InferenceSession(str(plain), options, ["CPUExecutionProvider"])


def _one_minus_erf(graph: Any, node: Any, *arguments: Any) -> None:
    """Converts TensorFlow's Erfc, with which it computes GELU, and which ONNX lacks."""
    one = graph.make_const(f"{node.name}/one", np.array(1, np.float32))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
