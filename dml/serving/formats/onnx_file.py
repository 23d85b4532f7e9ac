"""ONNX, with the card in the metadata under `dml`."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dml import extras
from dml.backend import Model
from dml.models.card import Card
from dml.serving.formats.keras_file import as_function

SUFFIX = ".onnx"
OPSET = 17


def read_card(path: Path) -> Card | None:
    extras.require("onnxruntime", "onnx", "An ONNX model")
    try:
        text = _session(path).get_modelmeta().custom_metadata_map["dml"]
    except Exception:  # ONNX Runtime's errors share no other base
        return None
    return Card.from_json(text, path)


def write(model: Model, card: Card, path: Path) -> None:
    graph = as_function(model, card, None)
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    converted, _ = tf2onnx.convert.from_function(graph, graph.input_signature, opset=OPSET)
    converted.metadata_props.add(key="dml", value=card.to_json())
    path.write_bytes(converted.SerializeToString())


def start(path: Path, card: Card, allow_code: bool) -> Callable[..., dict[str, np.ndarray]]:
    session, names = _session(path), ["probabilities", "embedding"]
    return lambda images: dict(zip(names, session.run(names, {"images": images}), strict=True))


def _session(path: Path) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
