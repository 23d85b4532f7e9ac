"""Measures what the work of `dml distil` takes on this machine, as the `Costs` that it plans by.

The figures only share the time out. Each stage then watches the clock, and keeps to its part.
"""

import time
import timeit
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dml.data import Dataset
from dml.distiller.allocation import Costs
from dml.distiller.request import Request
from dml.distiller.students import Student
from dml.launch import Setup
from dml.models.card import HeadSpec
from dml.models.network import build_network
from dml.system import clock, hardware, logs
from dml.system.backend import collector_paused, keras, tf
from dml.teachers import TeacherPass, TeacherSource
from dml.teachers.sources.backbone import frozen

# Building and tracing a net measures how fast this machine makes graphs, and a forward pass how
# fast it computes. The factors are from mobilenetv3_minimal on two AVX2 cores of an AMD EPYC, and
# those for delivery on two cores of a Xeon.
TEACHING_PER_TRACING, STAGE_PER_TRACING, DELIVERY_PER_TRACING = 6, 12, 10
TRAINING_PER_FORWARD = 1.9  # with its first blocks frozen
FILE_PER_FORWARD = 2.5  # to run the int8 file on a test image twice, on one core
DELIVERY_PER_FORWARD = 3800  # to calibrate the files, check them and fit their familiarity
TIMED_IMAGES, TIMED_BATCHES = 16, 5
FIRST_BACKBONE_SIDE = 160  # a backbone starts at the largest of its sizes up to this

# These are estimates, since measuring them would take as long as the work itself.
UNFROZEN_SLOW_DOWN = 2
GPU_SPEED_UP = 20  # over two cores
CORES_EXPONENT = 0.7
RAY_START_SECONDS = 30
TEACHER_EXPORT_PER_MILLION = 4  # seconds for each million parameters


class NetTiming(NamedTuple):
    """The seconds to build and trace a net, and to run it on an image of a batch."""

    tracing: float
    forward: float


def measure(
    request: Request,
    setup: Setup,
    dataset: Dataset,
    students: Sequence[Student],
    sides: Sequence[int],
    teachers: Sequence[TeacherSource],
    began: float,
) -> Costs:
    """Times the teachers and the students, and works out the rest from that.

    `students` has one copy of each net, and `sides` the image sizes that they may have.
    """
    timings = [time_net(student, dataset) for student in students]
    per_pixel = [t.forward / student.side**2 for t, student in zip(timings, students, strict=True)]
    stage = STAGE_PER_TRACING * sum(timing.tracing for timing in timings)
    stage += RAY_START_SECONDS if (setup.workers or 1) > 1 or setup.address else 0
    delivery = DELIVERY_PER_TRACING * max(timing.tracing for timing in timings)
    to_deliver = per_pixel[0] * (DELIVERY_PER_FORWARD + FILE_PER_FORWARD * len(dataset.test or ()))

    backbones, others, exports = [], 0.0, [0.0]
    for teacher in teachers:
        most = min(dataset.stored_side(), FIRST_BACKBONE_SIDE)
        own = teacher.sides or dataset.shape[:1]
        first = max((side for side in own if side <= most), default=own[0])
        with logs.quiet():
            sized = teacher.at_side(first, dataset).checked(dataset.classes)
            work = TeacherPass(
                sized, dataset, request.split_seed, setup.allow_code, needs_classes=True
            )
            seconds = work.seconds_per_image()
        if teacher.is_pretrained:
            backbones.append({side: seconds * (side / first) ** 2 for side in own if side >= first})
        else:
            others += seconds
        model = work.description
        if request.limits.may_allow(model.parameters, model.latency_ms):  # it may be what ships
            exports.append(TEACHER_EXPORT_PER_MILLION * model.parameters / 1e6)

    # A pretrained net is partly frozen.
    factors = [1 if student.is_pretrained else UNFROZEN_SLOW_DOWN for student in students]
    to_train = TRAINING_PER_FORWARD * float(np.dot(factors, per_pixel)) / _speed_up(setup)
    reading = _reading_seconds(dataset)
    return Costs(
        spent=clock.now() - began,
        teaching=TEACHING_PER_TRACING * timings[0].tracing,
        stage=stage,
        training={side: to_train * side**2 for side in sides},
        frozen={side: per_pixel[0] * side**2 + reading for side in sides},
        delivery={side: delivery + max(exports) + to_deliver * side**2 for side in sides},
        backbones=backbones,
        other_teachers=others,
    )


def gpus_per_worker(setup: Setup) -> int:
    """Returns the GPUs of each worker, as far as this machine knows."""
    if setup.gpus_per_worker is not None:
        return setup.gpus_per_worker
    local = len(tf.config.get_visible_devices("GPU"))
    return min(local, 1) if setup.workers else local


def time_net(student: Student, dataset: Dataset) -> NetTiming:
    """Times a net on this machine's cores."""
    shape = (*dataset.size_for(student.side), dataset.shape[2])
    preprocessing, images = (
        replace(dataset.preprocessing, shape=shape),
        np.zeros((TIMED_IMAGES, *shape), "f4"),
    )
    with tf.device("/CPU:0"), collector_paused():
        keras.layers.Dense(1)(images[:1, 0, 0])  # the first layer of a process loads much of Keras
        began = time.perf_counter()
        network = build_network(student.net, shape, len(dataset.classes), HeadSpec())
        forward = frozen(student.net, network, preprocessing).traced().forward
        forward(images)
        tracing = time.perf_counter() - began
        seconds = timeit.repeat(lambda: forward(images), repeat=TIMED_BATCHES, number=1)
    # The least would miss the other work on a busy machine, which the training will meet.
    return NetTiming(tracing, float(np.median(seconds)) / TIMED_IMAGES)


def _reading_seconds(dataset: Dataset) -> float:
    """Returns the time to decode and scale an image, which a camera's photos make matter."""
    images = dataset.train.prepared_as(dataset.preprocessing, cached=False).sample(TIMED_IMAGES)
    seconds = timeit.timeit(lambda: images.read(np.arange(len(images))), number=1)
    return seconds / len(images) / hardware.cores()


def _speed_up(setup: Setup) -> float:
    """Returns how much faster than this machine's cores the devices that will train are."""
    if gpus := gpus_per_worker(setup):
        cores_over_two = (hardware.cores() / 2) ** CORES_EXPONENT
        return GPU_SPEED_UP * gpus * (setup.workers or 1) / cores_over_two
    return 1
