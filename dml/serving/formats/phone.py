"""A TensorFlow Lite file in the form that LiteRT's and MediaPipe's image classifiers take.

Its one output is the probabilities. A buffer in the model holds TensorFlow Lite's metadata, which
says that the input is an image and names the label file. That file lies beside the card, in the
zip archive at the end. The file opens as any other `.tflite` file does.
"""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dml.backend import Model, keras
from dml.models.card import Card
from dml.serving.formats import tflite_edits, tflite_file

SUFFIX = tflite_file.SUFFIX
read_card, load_runtime = tflite_file.read_card, tflite_file.load_runtime

LABEL_FILE = "labels.txt"
# These values, and the numbers of the fields below, are those of metadata_schema.fbs.
_BUFFER_NAME, _FILE_IDENTIFIER, _PARSER_VERSION = "TFLITE_METADATA", b"M001", "1.0.0"
_FEATURE_PROPERTIES, _IMAGE_PROPERTIES = 1, 2
_COLOUR_SPACES = {3: 1, 1: 2}  # RGB and GRAYSCALE, by the number of channels
_TENSOR_AXIS_LABELS = 2


def write(model: Model, card: Card, path: Path) -> None:
    """Converts the model to builtin float ops."""
    save(tflite_file.converted(classifier_of(model), card), card, path)


def write_int8(model: Model, card: Card, path: Path, calibration: np.ndarray) -> None:
    """Quantises the model as `tflite_file.write_int8` does."""
    save(tflite_file.quantised(classifier_of(model), card, calibration), card, path)


def classifier_of(model: Model) -> Model:
    """Returns a served model without its embedding."""
    return keras.Model(model.input, {"probabilities": model.output["probabilities"]})


def save(content: bytes, card: Card, path: Path) -> None:
    """Writes a converted classifier with its metadata, its card and its labels."""
    tflite_file.save(tflite_edits.with_buffer(content, _BUFFER_NAME, _metadata(card)), card, path)
    with zipfile.ZipFile(path, "a") as archive:
        lines = (" ".join(name.splitlines()) for name in card.classes)
        archive.writestr(LABEL_FILE, "".join(f"{line}\n" for line in lines))


def _metadata(card: Card) -> bytes:
    """Returns the `ModelMetadata` of an image classifier, as a FlatBuffer."""
    import flatbuffers

    builder = flatbuffers.Builder()
    text = builder.CreateString
    colours = _table(builder, {}, enums={0: _COLOUR_SPACES[card.shape[2]]})
    image = _table(builder, {1: colours}, enums={0: _IMAGE_PROPERTIES})
    features = _table(builder, {1: _table(builder, {})}, enums={0: _FEATURE_PROPERTIES})
    labels = _table(builder, {0: text(LABEL_FILE)}, enums={2: _TENSOR_AXIS_LABELS})
    source = _table(builder, {0: text("images"), 3: image})
    target = _table(builder, {0: text("probabilities"), 3: features, 6: _vector(builder, [labels])})
    graph = _table(builder, {2: _vector(builder, [source]), 3: _vector(builder, [target])})
    fields = {0: text(card.name), 3: _vector(builder, [graph]), 7: text(_PARSER_VERSION)}
    builder.Finish(_table(builder, fields), _FILE_IDENTIFIER)
    return bytes(builder.Output())


def _table(builder: Any, objects: dict[int, int], enums: dict[int, int] | None = None) -> int:
    """Adds a table whose fields, by their numbers, are earlier objects and one-byte values."""
    enums = enums or {}
    builder.StartObject(max([*objects, *enums], default=-1) + 1)
    for field, offset in objects.items():
        builder.PrependUOffsetTRelativeSlot(field, offset, 0)
    for field, value in enums.items():
        builder.PrependUint8Slot(field, value, 0)
    return builder.EndObject()


def _vector(builder: Any, tables: Sequence[int]) -> int:
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return builder.EndVector()
