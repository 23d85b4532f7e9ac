"""Measures the int8 file that a net would become, before the net is trained."""

import logging
from dataclasses import dataclass

import numpy as np

from dml import nets, tasks
from dml.data import Dataset
from dml.errors import InputError, cause_text
from dml.export.graph import Graph
from dml.export.limits import MICRO, PHONE, Limits
from dml.export.targets import device
from dml.export.targets.micro.arena import Arena
from dml.models import familiarity
from dml.models.card import Card, HeadSpec
from dml.models.network import build_network, calibrated, for_serving, stage_ends
from dml.system import logs
from dml.system.backend import Model, keras
from dml.system.private_api import all_layers
from dml.system.scratch import scratch_folder

logger = logging.getLogger(__name__)

BYTES_PER_CHANNEL = 10  # at least, for the scales and the bias of a quantised output channel
TRIAL_TEMPERATURE = 0.5  # any but 1 adds the layer that a trained model has
SPARE_BYTES = 1500  # for what a trained file's card has more: its headline, hashes and licences
SPARE_BYTES_PER_CLASS = 8  # for a threshold of each
# These describe the files of mobilenetv3_minimal and its shorter forms.
BYTES_PER_WEIGHT, FIXED_BYTES, BYTES_PER_CLASS, ESTIMATE_MARGIN = 1.13, 45_000, 600, 1.25


@dataclass(frozen=True)
class TrialFile:
    """The measurements of an untrained net's file.

    A trained net may get any of its target's kinds of quantisation, so each figure is the worst.

    Attributes:
        size_bytes: The size of the file.
        latency_ms: Its time for one image, or 0 if the file was only estimated.
        arena: Its RAM, if its target has a figure for that.
    """

    size_bytes: int
    latency_ms: float
    arena: Arena = Arena(0, 0)  # noqa: RUF009  it is immutable


def plainly_fitting(net: str, dataset: Dataset, limits: Limits) -> TrialFile | None:
    """Returns an estimate of a file that is far below its only limit, which spares its trial."""
    entry = nets.find(net)
    weights = entry.parameter_counts.get(entry.width)
    if not weights or entry.int8 != "harmless" or limits.max_latency or limits.device == MICRO:
        return None
    names = sum(len(name.encode()) for name in dataset.classes)
    size = (
        BYTES_PER_WEIGHT * weights
        + FIXED_BYTES
        + BYTES_PER_CLASS * len(dataset.classes)
        + 4 * names
    )
    return TrialFile(round(size), 0) if limits.allows_size(ESTIMATE_MARGIN * size) else None


def trial_export(
    net: str, size: tuple[int, int], dataset: Dataset, limits: Limits
) -> TrialFile | None:
    """Exports the net for images of `size`, or returns None if it is plainly too large."""
    shape = (*size, dataset.shape[2])
    network = build_network(net, shape, len(dataset.classes), HeadSpec())
    card = Card(
        task=tasks.of_data(dataset),
        temperature=TRIAL_TEMPERATURE,
        name=net,
        net=net,
        classes=dataset.classes,
        shape=shape,
        image_size=size,
        seed=0,
        fingerprint=dataset.fingerprint,
        stages=stage_ends(network),
        familiarity_threshold=0,
    )
    model = familiarity.added(calibrated(for_serving(network, card.task), card))
    if not limits.allows_size(_least_bytes(model)):
        return None
    logger.log(logs.PROGRESS, "Measuring {} at {}x{} as an int8 file.".format(net, *size))
    random = np.random.default_rng(0)
    for weight in model.weights:  # the converter would drop or merge equal biases and scales
        if weight.ndim == 1:
            weight.assign(weight.numpy() + random.uniform(0, 0.1, weight.shape))
    calibration = random.integers(0, 256, (2, *shape), np.uint8)
    target = device(limits.device or PHONE)
    graph = target.with_outputs(Graph(model, card))
    try:
        with scratch_folder() as folder:
            path = folder / "trial.tflite"
            files = target.int8_variants(graph, path, calibration, refines=False)
            costs = [target.costs(path, file) for file in files]
    except InputError:
        raise
    except Exception as error:  # converters raise nearly every type
        cause = cause_text(error)
        raise InputError(f"{net} does not convert to TensorFlow Lite: {cause}.") from error
    size_bytes = max(each["bytes"] for each in costs) + SPARE_BYTES
    size_bytes += SPARE_BYTES_PER_CLASS * len(card.classes)
    latency_ms = max(each["latency_ms"] for each in costs)
    activations = costs[0].get("activation_bytes", 0)
    arena = Arena(activations, costs[0].get("arena_bytes", 0) - activations)
    return TrialFile(size_bytes, latency_ms, arena)


def _least_bytes(model: Model) -> int:
    kernels = sum(int(np.prod(weight.shape)) for weight in model.weights if weight.ndim > 1)
    norms = [x for x in all_layers(model) if isinstance(x, keras.layers.BatchNormalization)]
    return kernels + BYTES_PER_CHANNEL * sum(norm.moving_mean.shape[0] for norm in norms)
