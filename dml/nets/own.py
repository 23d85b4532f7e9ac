"""A user's own Keras model as a net, named as `module:function`."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dml.backend import Model, Tensor, keras
from dml.config import plugins
from dml.errors import InputError
from dml.nets.base import Features, Net
from dml.nets.layers import pool

TINY = 1e-30  # keeps the logarithm finite where a probability underflows


def own(name: str) -> Net:
    """The net of `function(input_shape, classes)`, or of the backbone `function(input_shape)`."""

    def build(images: Tensor, classes: int, pretrained: bool) -> Features:
        function = plugins.resolve(name)
        shape = tuple(images.shape[1:])
        with _blamed_on(name, shape):
            if _takes_classes(function):
                return _classifier(_graph(name, function(shape, classes), shape), images, classes)
            return _backbone(_graph(name, function(shape), shape), images)

    return Net(name, "Your own Keras model", build, min_size=1)


class _WrongOutput(Exception):
    """The model's output cannot be used. The message continues "The model of NAME ..."."""


@contextlib.contextmanager
def _blamed_on(name: str, shape: tuple[int, ...]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _WrongOutput as error:
        raise InputError(f"The model of {name} {error}") from None
    except Exception as error:
        # Keras wraps the cause in bold codes and many lines, and ends with the call's arguments.
        text = str(error).split("Arguments received by")[0]
        cause = " ".join(text.replace("\x1b[1m", "").replace("\x1b[0m", "").split())
        raise InputError(
            f"{name} failed for input_shape {shape}: {type(error).__name__}: {cause}"
        ) from error


def _takes_classes(function: Callable[..., Any]) -> bool:
    """Tell `f(shape, n)` and `f(shape, classes=10)` from `f(shape)` and `f(shape, width=32)`."""
    return any(
        second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
        and (second.default is second.empty or "classes" in second.name)
        for second in list(inspect.signature(function).parameters.values())[1:2]
    )


def _graph(name: str, model: Any, shape: tuple[int, ...]) -> Model:
    """`model` as a functional model with one output. A subclassed model is one layer in it."""
    if not isinstance(model, keras.Model):
        raise InputError(f"{name} returned {type(model).__name__}. It must return a keras.Model.")
    images = keras.Input(shape)
    outputs = keras.tree.flatten(model(images))  # also builds the model and checks its input
    if len(outputs) != 1:
        raise _WrongOutput(f"has {len(outputs)} outputs. It must have one.")
    if getattr(model, "outputs", None):
        return keras.Model(model.inputs[0], model.outputs[0], name="backbone")
    return keras.Model(images, outputs[0], name="backbone")


def _backbone(model: Model, images: Tensor) -> Features:
    x = model(images)
    if len(x.shape) == 2:
        return Features(x)
    if len(x.shape) == 4:
        return Features(pool(x), (x,))
    raise _WrongOutput(
        f"gives shape {x.shape}. A backbone gives [batch, features] or "
        "[batch, height, width, channels]."
    )


def _classifier(model: Model, images: Tensor, classes: int) -> Features:
    scores = model.output
    if tuple(scores.shape[1:]) != (classes,):
        raise _WrongOutput(
            f"gives shape {scores.shape}, but the data has {classes} classes. "
            "End it with Dense(classes), or take only input_shape to make it a backbone."
        )
    last, source = _origin(scores)
    if isinstance(last, keras.layers.Softmax) or (
        isinstance(last, keras.layers.Activation) and last.activation is keras.activations.softmax
    ):
        scores = source
        last, source = _origin(scores)

    if isinstance(last, keras.layers.Dense):
        if last.activation is keras.activations.softmax:
            last.activation = keras.activations.linear
        embedding, logits = keras.Model(model.input, [source, scores], name="backbone")(images)
        return Features(embedding, logits=logits)

    model = keras.Model(model.input, scores, name="backbone")
    logits = model(images)
    if _gives_probabilities(model, images.shape[1:]):
        # This softmax cannot be cut off. Log-probabilities are the logits up to a constant.
        logits = keras.ops.log(keras.ops.maximum(logits, TINY))
    return Features(logits, logits=logits)


def _origin(tensor: Tensor) -> tuple[Any, Tensor]:
    """The layer that made `tensor`, and its input. `layer.input` is wrong for a reused layer."""
    layer, node, _ = tensor._keras_history
    return layer, next(iter(layer._inbound_nodes[node].input_tensors), None)


def _gives_probabilities(model: Model, shape: tuple[int, ...]) -> bool:
    noise = np.random.default_rng(0).uniform(-1, 1, (2, *shape)).astype("float32")
    scores = np.asarray(model(noise, training=False))
    return bool((scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-3))
