"""An ordinary `.keras` archive that also holds the card. Runs save their peers as these."""

import importlib
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dml.backend import Model, keras, tf
from dml.config import plugins
from dml.errors import InputError
from dml.models.card import Card, add_to_zip, read_from_zip
from dml.models.network import build_network, for_serving

SUFFIX = ".keras"
read_card = read_from_zip


def write(model: Model, card: Card, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):  # of Lambda layers, which `load` handles
        model.save(path)
    add_to_zip(path, card)


def to_bytes(model: Model, card: Card) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write(model, card, path := Path(folder, "model.keras"))
        return path.read_bytes()


def load(path: Path, card: Card, allow_code: bool) -> Model:
    """Stock layers load as they are. A net with layers of its own is rebuilt by its function."""
    if card.frame.align:
        importlib.import_module("dml.nets.align")  # registers its layer
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        if not plugins.is_reference(card.net):
            raise InputError(f"Keras cannot open {path}: {error!s:.200}") from error
        if not allow_code:
            raise InputError(
                f"{card.name} has layers that only the Python function {card.net} can make. "
                "If you trust it to run, add --allow-code."
            ) from error
    classes = len(card.classes)
    network = build_network(card.net, card.shape, classes, card.frame, image_size=card.image_size)
    model = for_serving(network)
    model.load_weights(path)
    return model


def start(path: Path, card: Card, allow_code: bool) -> Callable[..., dict[str, np.ndarray]]:
    """Also gives `logits`, which keep their precision where a probability underflows."""
    model = load(path, card, allow_code)
    model = keras.Model(model.input, {**model.output, "logits": model.get_layer("logits").output})
    graph = as_function(model, card, None)
    return lambda images: {name: value.numpy() for name, value in graph(images).items()}


def as_function(model: Model, card: Card, batch: int | None) -> Model:
    signature = [tf.TensorSpec((batch, *card.shape), tf.uint8, name="images")]
    return tf.function(lambda images: model(images, training=False), signature, autograph=False)
