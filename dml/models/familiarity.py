"""A classifier's output `familiarity`, which is low for an image unlike its training images.

The top probability says only which class is nearest, and is often high for an unrelated photo. The
mean activations of several layers, from the early ones to the embedding, say more (Lee et al. 2018,
"A Simple Unified Framework for Detecting Out-of-Distribution Samples"). The score is Fisher's
linear discriminant on them, between the training images and synthetic outliers. So it takes about a
byte for each channel that it reads, and needs no operator that the classifier does not.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from dml.system.backend import Model, Tensor, keras, tf
from dml.system.hardware import without_lone_image
from dml.system.private_api import calls_of

OUTPUT = "familiarity"
ACCEPTED = 0.95  # the share of new images that the threshold lets through
MAX_FEATURE_MAPS = 5
# These two were chosen on flower and grocery photos, each as the other's outliers.
SHRINKAGE, LEAST_SPREAD = 0.3, 0.3
BATCH_SIZE = 64


def added(served: Model) -> Model:
    """Returns a served model with the output, whose weights are yet to be fitted or loaded."""
    layers, parts = keras.layers, []
    for index, tensor in enumerate(_read_tensors(served)):
        if len(tensor.shape) == 4:
            tensor = layers.GlobalAveragePooling2D(name=f"{OUTPUT}_pool{index}")(tensor)
        # Each has a layer of its own, since int8 would give their concatenation a single range.
        parts.append(layers.Dense(1, name=f"{OUTPUT}_part{index}")(tensor))
    score = layers.Add(name=OUTPUT)(parts) if len(parts) > 1 else parts[0]
    return keras.Model(served.input, served.output | {OUTPUT: score}, name="peer")


def reader(model: Model) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from uint8 images [n, *shape] to the features that the output reads."""
    parts = _parts(model)
    probe = keras.Model(model.input, [part.input for part in parts])
    signature = [tf.TensorSpec(model.input.shape, tf.uint8)]
    run = tf.function(lambda x: keras.tree.flatten(probe(x)), signature, autograph=False)

    def features(images: np.ndarray) -> np.ndarray:
        batches = np.split(images, range(BATCH_SIZE, len(images), BATCH_SIZE))
        return np.vstack([np.hstack(run(without_lone_image(b)))[: len(b)] for b in batches])

    return features


def fit(model: Model, own: np.ndarray, outliers: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Fits the weights that `added` made, on the features [n, d] of two kinds of image.

    The model's own images then score 1 on average, and the outliers 0. It returns a function from
    other features to their scores.
    """
    parts = _parts(model)
    starts = np.cumsum([part.input.shape[1] for part in parts])[:-1]
    spreads = [each + LEAST_SPREAD * each.mean() for each in np.split(own.std(axis=0), starts)]
    kernel, bias = _discriminant(own, outliers, np.concatenate(spreads) + 1e-6)
    for part, rows in zip(parts, np.split(kernel, starts), strict=True):
        part.set_weights([rows[:, None], np.array([bias / len(parts)])])
    return lambda features: features @ kernel + bias


def _parts(model: Model) -> list[Model]:
    return [layer for layer in model.layers if layer.name.startswith(f"{OUTPUT}_part")]


def threshold(validation: np.ndarray, unlabelled: np.ndarray) -> float:
    """Returns the score that new images like these reach, but for one in twenty.

    A few validation images place it only roughly, and unlabelled ones, which may be none, place it
    better. Those may be from the training images' own scenes and so score too well, which is why
    the threshold goes no higher than the validation images allow.
    """
    # This kind of quantile lets that share of new images through, on average over the samples.
    quantile = partial(np.quantile, method="weibull")
    of_all = quantile(np.concatenate([validation, unlabelled]), 1 - ACCEPTED)
    standard_error = (ACCEPTED * (1 - ACCEPTED) / len(validation)) ** 0.5
    return round(
        float(min(of_all, quantile(validation, min(1 - ACCEPTED + 2 * standard_error, 0.5)))), 4
    )


def _discriminant(
    own: np.ndarray, other: np.ndarray, spreads: np.ndarray
) -> tuple[np.ndarray, float]:
    """Returns the kernel and bias that tell rows [n, d] apart, solved in the space of the rows."""
    rows = np.vstack([(x - x.mean(axis=0)) / np.sqrt(2 * len(x)) for x in (own, other)]) / spreads
    gap = (own.mean(axis=0) - other.mean(axis=0)) / spreads
    gram = rows @ rows.T + SHRINKAGE * np.eye(len(rows))
    direction = gap - rows.T @ np.linalg.solve(gram, rows @ gap)
    kernel = direction / spreads / max(direction @ gap, 1e-12)
    return kernel, float(-other.mean(axis=0) @ kernel)


def _read_tensors(served: Model) -> list[Tensor]:
    """Returns some feature maps that are spread over the net's depth, and its embedding.

    They are the outputs of its ReLUs or, for a backbone that is a model of its own, its stages. One
    that feeds a depthwise convolution is left alone, since it gains most from equalisation.
    """
    calls = calls_of(served)
    taken = (keras.layers.DepthwiseConv2D, keras.layers.GlobalAveragePooling2D)
    left_alone = {id(call.inputs[0]) for call in calls if isinstance(call.layer, taken)}
    maps = [
        tensor
        for call in calls
        for tensor in call.outputs
        if isinstance(call.layer, keras.layers.ReLU | keras.Model)
        if len(tensor.shape) == 4 and id(tensor) not in left_alone
    ]
    chosen = np.linspace(0, len(maps) - 1, min(len(maps), MAX_FEATURE_MAPS)).round().astype(int)
    return [*(maps[index] for index in chosen), served.output["embedding"]]
