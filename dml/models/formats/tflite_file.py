"""TensorFlow Lite, for one image at a time.

The card and the labels are in a zip archive at the end of the file.
"""

import contextlib
import threading
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dml.errors import InputError, cause_text
from dml.models.card import Card, add_to_zip, read_from_zip
from dml.models.formats import tflite_metadata
from dml.models.formats.base import Runtime
from dml.system.backend import Model, Tensor, collector_paused, keras, silenced, tf
from dml.system.paths import plain_temporary_root
from dml.system.private_api import quantise_dense_layers_per_tensor
from dml.system.scratch import scratch_folder

SUFFIX = ".tflite"
read_card = read_from_zip


def write(model: Model, card: Card, path: Path) -> None:
    """Converts the model to builtin float ops."""
    with converter(model, card) as convert:
        save(convert(), card, path)


@contextlib.contextmanager
def converter(model: Model, card: Card) -> Iterator[Callable[..., bytes]]:
    """Traces a model once, and gives a function that converts it for `save`.

    That function's keywords are attributes of `tf.lite.TFLiteConverter`.
    """

    def convert(**settings: Any) -> bytes:
        lite = tf.lite.TFLiteConverter.from_saved_model(str(folder))
        quantise_dense_layers_per_tensor(lite)  # the other way is too new for tflite-runtime 2.14
        for name, value in settings.items():
            setattr(lite, name, value)
        with quiet():
            return lite.convert()

    def serve(images: Tensor) -> dict[str, Tensor]:
        # With constants for weights, the SavedModel is written and read in a third of the time.
        with keras.StatelessScope([(weight, values[id(weight)]) for weight in model.variables]):
            return model(images, training=False)

    values, module = {id(weight): weight.numpy() for weight in model.variables}, tf.Module()
    signature = tf.TensorSpec((1, *card.shape), tf.uint8, name="images")
    with scratch_folder(plain_temporary_root()) as folder, collector_paused():
        function = tf.function(serve, autograph=False).get_concrete_function(signature)
        module.own_variables = list(function.variables)  # those that Keras does not manage
        with quiet():
            tf.saved_model.save(module, str(folder), function)
        yield convert


def save(content: bytes, card: Card, path: Path) -> None:
    """Writes a converted model with the input and outputs of `card`, its metadata and labels."""
    from dml.models.formats.tflite_edits import finished  # only writing needs the large schema

    path.write_bytes(finished(content, card))
    add_to_zip(path, card)
    with zipfile.ZipFile(path, "a") as archive:
        lines = (" ".join(name.splitlines()) for name in card.classes)
        archive.writestr(tflite_metadata.LABEL_FILE, "".join(f"{line}\n" for line in lines))


def load_runtime(path: Path, card: Card, allow_code: bool) -> Runtime:
    """Opens the file in LiteRT, on one thread."""
    from ai_edge_litert.interpreter import Interpreter

    one_at_a_time = threading.Lock()  # the interpreter has one set of tensors
    try:
        with quiet():
            interpreter = Interpreter(model_content=path.read_bytes(), num_threads=1)
            serve = interpreter.get_signature_runner()
            serve(images=np.zeros((1, *card.shape), serve.get_input_details()["images"]["dtype"]))
            details = serve.get_output_details()
    except (ValueError, RuntimeError) as error:
        raise InputError(f"LiteRT cannot open {path}: {cause_text(error)}.") from error

    def run(images: np.ndarray) -> dict[str, np.ndarray]:
        images = as_int8(images) if card.int8_interface else images
        with one_at_a_time:
            rows = [serve(images=image[None]) for image in images]
        outputs = {name: np.concatenate([row[name] for row in rows]) for name in details}
        if card.int8_interface:
            return {
                name: dequantised(x, *details[name]["quantization"]) for name, x in outputs.items()
            }
        return outputs

    return run


def tensor_of(content: bytes, card: Card, index: int) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from one input [1, *shape] to an inner tensor, in float and unbatched."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    with quiet():
        interpreter = Interpreter(
            model_content=content,
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        interpreter.allocate_tensors()
    details = next(each for each in interpreter.get_tensor_details() if each["index"] == index)

    def run(image: np.ndarray) -> np.ndarray:
        given = as_int8(image) if card.int8_interface else image
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], given)
        interpreter.invoke()
        values = interpreter.get_tensor(index)[0]
        return values if values.dtype.kind == "f" else dequantised(values, *details["quantization"])

    return run


def as_int8(pixels: np.ndarray) -> np.ndarray:
    """Returns uint8 pixels as a file with an `int8_interface` takes them."""
    return (pixels.astype(np.int16) - 128).astype(np.int8)


def dequantised(values: np.ndarray, scale: float, zero_point: int) -> np.ndarray:
    """Returns the float32 numbers that quantised values stand for."""
    return (values.astype(np.float32) - zero_point) * np.float32(scale)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides the messages of the converter and of LiteRT."""
    with silenced(), warnings.catch_warnings(action="ignore"):
        yield
