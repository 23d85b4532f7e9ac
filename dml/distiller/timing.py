"""Times the teachers and the students on the devices of this process, which may be a worker."""

import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dml.data import Dataset
from dml.distiller import precision
from dml.distiller.students import Student
from dml.models.card import HeadSpec
from dml.models.network import build_network
from dml.system import hardware, logs
from dml.system.backend import collector_paused, keras, tf
from dml.teachers import TeacherPass, TeacherSource
from dml.teachers.sources.backbone import frozen
from dml.teachers.sources.base import Description
from dml.training import devices

TIMED_IMAGES, TIMED_BATCHES = 16, 5
FIRST_BACKBONE_SIDE = 160  # a backbone starts at the largest of its sizes up to this


class NetTiming(NamedTuple):
    """The seconds to build and trace a net, and to run it on an image of a batch."""

    tracing: float
    forward: float


class TeacherTiming(NamedTuple):
    """A teacher's seconds for an image, at each size that it may have."""

    seconds: dict[int, float]
    is_pretrained: bool
    description: Description


@dataclass(frozen=True)
class Timed:
    """What the work takes on one worker's first GPU, or without any on its cores.

    Attributes:
        gpus: The GPUs that the worker has.
        nets: For each student, on the cores.
        reading: To decode and scale an image, on all the cores.
        steps: For each student on the GPU: to compile its step, and then to train on an image.
        bfloat16_speed_up: How much faster the first student trains in that, or 1 to do without.
    """

    gpus: int
    nets: Sequence[NetTiming]
    teachers: Sequence[TeacherTiming]
    reading: float
    steps: Sequence[precision.StepTiming] = ()
    bfloat16_speed_up: float = 1


@dataclass(frozen=True)
class Trial:
    """The work to time. Called, it is the `start` of a `Pool`'s pass of one shard.

    Attributes:
        seconds: The whole budget, or 0 if the precision is not to be chosen.
    """

    dataset: Dataset
    students: Sequence[Student]
    teachers: Sequence[TeacherSource]
    split_seed: int
    allow_code: bool
    seconds: float

    def __call__(self) -> Callable[[int], Timed]:
        devices.set_up(hardware.cores(), None)
        return lambda _: self.timed()

    def timed(self) -> Timed:
        dataset, gpus = self.dataset, len(tf.config.get_visible_devices("GPU"))
        return Timed(
            gpus=gpus,
            nets=[time_net(student, dataset) for student in self.students],
            teachers=list(map(self._teacher, self.teachers)),
            reading=_reading_seconds(dataset),
            steps=[precision.time_step(s, dataset, "float32") for s in self.students if gpus],
            bfloat16_speed_up=precision.bfloat16_speed_up(self.students[0], dataset, self.seconds),
        )

    def _teacher(self, teacher: TeacherSource) -> TeacherTiming:
        dataset = self.dataset
        most = min(dataset.stored_side(), FIRST_BACKBONE_SIDE)
        own = teacher.sides or dataset.shape[:1]
        first = max((side for side in own if side <= most), default=own[0])
        with logs.quiet():
            sized = teacher.at_side(first, dataset).checked(dataset.classes)
            work = TeacherPass(sized, dataset, self.split_seed, self.allow_code, needs_classes=True)
            seconds = work.seconds_per_image()
        by_side = {side: seconds * (side / first) ** 2 for side in own if side >= first}
        return TeacherTiming(by_side, teacher.is_pretrained, work.description)


def time_net(student: Student, dataset: Dataset) -> NetTiming:
    """Times a net on this machine's cores."""
    shape = (*dataset.size_for(student.side), dataset.shape[2])
    preprocessing = replace(dataset.preprocessing, shape=shape)
    images = np.zeros((TIMED_IMAGES, *shape), "f4")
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
