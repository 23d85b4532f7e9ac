"""TensorFlow Lite, for one image at a time. The card is in a zip archive at the end of the file."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

from dml.backend import Model, keras, silenced, tf
from dml.errors import InputError
from dml.models.card import Card, add_to_zip, read_from_zip
from dml.serving.formats.base import Runtime

SUFFIX = ".tflite"
EXTRAS: dict[str, str] = {}
read_card = read_from_zip


def write(model: Model, card: Card, path: Path) -> None:
    """Converts the model to builtin float ops."""
    _convert(model, card, path, calibration=None)


def write_int8(model: Model, card: Card, path: Path, calibration: np.ndarray) -> None:
    """Converts the model with post-training quantisation, on uint8 images [n, *card.shape]."""
    _convert(model, card, path, calibration)


def load_runtime(path: Path, card: Card, allow_code: bool) -> Runtime:
    """Opens the file in the TensorFlow Lite interpreter, on one thread."""
    try:
        with silenced(), warnings.catch_warnings(action="ignore"):
            interpreter = tf.lite.Interpreter(model_content=path.read_bytes(), num_threads=1)
            serve = interpreter.get_signature_runner()
            serve(images=np.zeros((1, *card.shape), np.uint8))
    except (ValueError, RuntimeError) as error:
        raise InputError(f"TensorFlow Lite cannot open {path}: {error!s:.200}") from error

    def run(images: np.ndarray) -> dict[str, np.ndarray]:
        outputs = [serve(images=image[None]) for image in images]
        return {name: np.concatenate([output[name] for output in outputs]) for name in outputs[0]}

    return run


def _convert(model: Model, card: Card, path: Path, calibration: np.ndarray | None) -> None:
    archive = keras.export.ExportArchive()
    archive.track(model)
    signature = [tf.TensorSpec((1, *card.shape), tf.uint8, name="images")]
    archive.add_endpoint("serving_default", lambda x: model(x, training=False), signature)
    with tempfile.TemporaryDirectory() as folder, silenced(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        archive.write_out(folder, verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        if calibration is not None:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([image[None]] for image in calibration)
        path.write_bytes(converter.convert())
    add_to_zip(path, card)
