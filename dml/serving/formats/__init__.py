"""The kinds of model file. Each takes uint8 [b, H, W, C] and gives `probabilities` and `embedding`.

A format is a module with `read_card`, `write` and `start`. Runtimes are imported on use.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np

from dml.backend import Model
from dml.errors import InputError
from dml.models.card import Card
from dml.serving.formats import keras_file, onnx_file, saved_model, tflite_file

Runtime = Callable[[np.ndarray], dict[str, np.ndarray]]


class Format(Protocol):
    SUFFIX: str

    def read_card(self, path: Path) -> Card | None: ...

    def write(self, model: Model, card: Card, path: Path) -> None: ...

    def start(self, path: Path, card: Card, allow_code: bool) -> Runtime: ...


FORMATS: dict[str, Format] = {
    "keras": keras_file,
    "savedmodel": saved_model,
    "onnx": onnx_file,
    "tflite": tflite_file,
}


def of(path: Path) -> Format:
    if path.is_dir():
        return saved_model
    return next((f for f in FORMATS.values() if path.suffix.lower() == f.SUFFIX), keras_file)


def card_of(path: Path) -> Card:
    if card := of(path).read_card(path):
        return card
    raise InputError(f"{path} is not a model saved by dml, or it is damaged.")
