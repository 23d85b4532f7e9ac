"""A model from elsewhere, described by its block in the recipe."""

import contextlib
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dml.backend import Tensor, keras, tf
from dml.config import Teacher
from dml.data import Dataset
from dml.errors import InputError
from dml.losses import Outputs
from dml.models.locate import locate
from dml.serving.formats import saved_model
from dml.teachers import slim
from dml.teachers.view import NORMALISATIONS, as_seen_by

logger = logging.getLogger(__name__)

_TINY = 1e-30
# How many parameters, the input's (height, width, channels) where known, and the model itself.
Opened = tuple[int, tuple[Any, ...], Callable[[Tensor], Outputs]]


def load(
    teacher: Teacher,
    dataset: Dataset,
    allow_code: bool,
    needs_classes: bool,
) -> tuple[str, list[str], int, Callable[[Tensor], Outputs]]:
    """Its kind, its classes, its parameters, and a function from uint8 images to its outputs."""
    if teacher.net:
        with ThreadPoolExecutor(1) as outside:  # of the strategy's scope, which tf_slim cannot use
            kind, (parameters, own, model) = (
                teacher.net,
                outside.submit(slim.load, teacher).result(),
            )
    else:
        with locate(teacher.path)[0].local() as path:
            kind, open_it = ("savedmodel", _saved) if path.is_dir() else ("keras", _keras)
            parameters, own, model = open_it(path, allow_code)
    if len(own) != 3:
        raise InputError(f"The teacher {teacher.path} does not take images [batch, H, W, C].")
    height, width = teacher.image_size or (own[0] or dataset.shape[0], own[1] or dataset.shape[1])
    shape = (height, width, own[2] or dataset.shape[2])
    if not teacher.normalise:
        logger.info(
            f"{teacher.name} gets pixels in 0..255. If it needs others, set its 'normalise'."
        )

    def raw(images: Tensor) -> Outputs:
        outputs = model(NORMALISATIONS[teacher.normalise or "none"](as_seen_by(images, shape)))
        return outputs.map(lambda tensor: tf.cast(tensor, tf.float32))

    try:
        scores = raw(dataset.train.read(np.arange(min(4, len(dataset.train))))).logits.numpy()
    except Exception as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"{teacher.path} fails on {height}x{width} images: {cause:.300}"
        ) from error
    known = _classes(teacher, scores.shape[1], dataset) if needs_classes or teacher.classes else []
    if not _gives_probabilities(teacher, scores):
        return kind, known, parameters, raw

    def logits(images: Tensor) -> Outputs:  # log-probabilities are logits, up to a constant
        outputs = raw(images)
        return replace(outputs, logits=tf.math.log(tf.maximum(outputs.logits, _TINY)))

    return kind, known, parameters, logits


def _classes(teacher: Teacher, outputs: int, dataset: Dataset) -> list[str]:
    known = list(teacher.classes or dataset.classes)
    if len(known) != outputs:
        raise InputError(
            f"The teacher {teacher.path} has {outputs} outputs, for {len(known)} classes. "
            "In the recipe, give its block 'classes', with one name for each output."
        )
    if not teacher.classes:
        logger.info(
            f"{teacher.name} has no class names, so its outputs are taken in the data's order."
        )
    return known


def _gives_probabilities(teacher: Teacher, scores: np.ndarray) -> bool:
    found = bool((scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-2))
    if teacher.outputs and found != (teacher.outputs == "probabilities"):
        raise InputError(
            f"The outputs of {teacher.path} are not {teacher.outputs}: they "
            f"{'' if found else 'do not '}add up to 1. Correct or remove its key 'outputs'."
        )
    return found


def _keras(path: Path, allow_code: bool) -> Opened:
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=not allow_code)
        (images,) = model.inputs
    except Exception as error:
        cure = " If you trust it to run, add --allow-code." if "safe_mode" in str(error) else ""
        cause = " ".join(str(error).split())
        raise InputError(f"Keras cannot open {path} as a teacher: {cause:.160}.{cure}") from error
    dense = [layer for layer in model.layers if isinstance(layer, keras.layers.Dense)]
    if dense and len(model.outputs) == 1:  # what its classifier reads is its embedding
        with contextlib.suppress(ValueError):
            model = keras.Model(images, {"scores": model.outputs[0], "embedding": dense[-1].input})

    def run(x: Tensor) -> Outputs:
        return _outputs(model(tf.cast(x, images.dtype), training=False))

    return model.count_params(), tuple(images.shape[1:]), run


def _saved(path: Path, allow_code: bool) -> Opened:
    serve = saved_model.load(path, allow_code)
    inputs = serve.structured_input_signature[1]
    if len(inputs) != 1:
        raise InputError(f"The teacher {path} takes {len(inputs)} inputs. It must take one.")
    ((name, spec),) = inputs.items()

    def run(x: Tensor) -> Outputs:
        return _outputs(serve(**{name: tf.cast(x, spec.dtype)}))

    parameters = sum(variable.shape.num_elements() for variable in serve.variables)
    return parameters, tuple(spec.shape.as_list()[1:]) if spec.shape.rank else (), run


def _outputs(given: Any) -> Outputs:
    """A model with no embedding to show offers its scores as one."""
    named = given if isinstance(given, dict) else dict(enumerate(tf.nest.flatten(given)))
    key = next((key for key in ("logits", "probabilities", "scores") if key in named), None)
    if key is None and len(named) != 1:
        raise ValueError(f"none of its outputs {list(named)} is called logits or probabilities")
    scores = named[key] if key else next(iter(named.values()))
    scores = tf.reshape(scores, (-1, scores.shape[-1]))
    return Outputs(scores, named.get("embedding", scores))
