"""Decides whether the students train in bfloat16, by timing a step both ways."""

import timeit
from typing import NamedTuple

import numpy as np

from dml.data import Dataset
from dml.distiller.allocation import BATCH_SIZE
from dml.distiller.candidates import optimizer_of
from dml.distiller.students import Student
from dml.models.card import HeadSpec
from dml.models.network import build_network
from dml.models.weights import is_frozen
from dml.system import hardware
from dml.system.backend import Tensor, collector_paused, tf
from dml.training.cohort.trainable_net import TrainableNet

MIN_SECONDS = 240  # of the whole command, for the two timings to pay
MIN_SPEED_UP = 1.15
TIMED_IMAGES, TIMED_STEPS = 32, 3


class StepTiming(NamedTuple):
    """The seconds of a step's first calls, which compile it, and then those for each image."""

    compiling: float
    image: float


def bfloat16_speed_up(student: Student, dataset: Dataset, seconds: float) -> float:
    """Returns how much faster a student trains in bfloat16, or 1 if it should keep to float32.

    A processor's instructions promise nothing, since not every op of a net has a kernel for them.
    """
    if seconds < MIN_SECONDS or not hardware.has_fast_bfloat16():
        return 1
    before, after = (time_step(student, dataset, each).image for each in ("float32", "bfloat16"))
    return before / after if before / after >= MIN_SPEED_UP else 1


def time_step(student: Student, dataset: Dataset, precision: str) -> StepTiming:
    """Times the gradients of the weights that a short run trains."""
    shape, classes = (*dataset.size_for(student.side), dataset.shape[2]), len(dataset.classes)
    multipliers = optimizer_of(student.net, student.init, True, classes).get("multipliers", {})

    @tf.function(autograph=False)
    def step(images: Tensor) -> Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(net.forward(images).logits)
        return tf.linalg.global_norm(tape.gradient(loss, trained, unconnected_gradients="zero"))

    count = BATCH_SIZE if hardware.has_nvidia_driver() else TIMED_IMAGES
    images = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    with collector_paused():
        net = TrainableNet(
            lambda: build_network(student.net, shape, classes, HeadSpec()), precision
        )
        net.prepare_for_training(multipliers, deterministic=False)
        weights = net.weights.items()
        trained = [
            w.value for name, w in weights if w.trainable and not is_frozen(name, multipliers)
        ]
        compiling = timeit.timeit(lambda: hardware.warm_up(lambda: float(step(images))), number=1)
    seconds = min(timeit.repeat(lambda: float(step(images)), repeat=TIMED_STEPS, number=1))
    return StepTiming(compiling, seconds / len(images))
