"""Works out the `Costs` that `dml distil` plans by, from timings on the devices that will work.

The figures only share the time out. Each stage then watches the clock, and keeps to its part.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dml.cluster.pool import pool_of
from dml.distiller.allocation import Costs
from dml.distiller.timing import NetTiming, Timed, Trial, time_net
from dml.export.limits import Limits
from dml.launch import Setup
from dml.system import clock

# Building and tracing a net measures how fast this machine makes graphs, and a forward pass how
# fast it computes. The factors are from mobilenetv3_minimal on two AVX2 cores of an AMD EPYC, and
# those for delivery on two cores of a Xeon.
TEACHING_PER_TRACING, STAGE_PER_TRACING, DELIVERY_PER_TRACING = 6, 12, 14
TRAINING_PER_FORWARD = 1.9  # with its first blocks frozen
FILE_PER_FORWARD = 2.5  # to run the int8 file on a test image twice, on one core
DELIVERY_PER_FORWARD = 3800  # to calibrate the files, check them and fit their familiarity

# These are estimates, since measuring them would take as long as the work itself.
UNFROZEN_SLOW_DOWN = 2
COMPILED_GRAPHS = 2  # the step, and the smaller graphs that measure the net
TOWER_EFFICIENCY = 0.8  # of each further tower
RAY_START_SECONDS, ACTOR_START_SECONDS = 30, 8
TEACHER_EXPORT_PER_MILLION = 4  # seconds for each million parameters


class Devices(NamedTuple):
    """Where the work runs.

    Attributes:
        workers: The processes that share it.
        gpus: The GPUs of each.
        is_on_ray: Whether they are Ray's.
        share_cores: Whether they have only the cores that were timed, between them all.
    """

    workers: int
    gpus: int
    is_on_ray: bool = False
    share_cores: bool = True

    @property
    def towers(self) -> int:
        return self.workers * (self.gpus or 1)

    @property
    def multiple(self) -> int:
        """How many of what was timed there are."""
        return 1 if self.share_cores and not self.gpus else self.towers


class Measured(NamedTuple):
    """The costs, the devices that they hold for, and whether those train in bfloat16."""

    costs: Costs
    devices: Devices
    trains_in_bfloat16: bool


def measure(
    trial: Trial, setup: Setup, sides: Sequence[int], limits: Limits, began: float
) -> Measured:
    """Runs the trial on one worker of a cluster, or else here. `sides` are the students' sizes."""
    workers = setup.ray_workers()
    if workers and workers.address:
        with pool_of(workers) as pool:
            assert pool
            ((_, timed),) = pool.map(trial, [0])
        here: Sequence[NetTiming] = [time_net(each, trial.dataset) for each in trial.students]
    else:
        timed = trial.timed()
        here = timed.nets
    if (gpus := setup.gpus_per_worker) is None:
        gpus = min(timed.gpus, 1) if workers else timed.gpus
    devices = Devices(setup.workers or 1, gpus, bool(workers), not (workers and workers.address))
    nets = [(student.side, student.is_pretrained) for student in trial.students]
    costs = costs_of(timed, here, devices, nets, sides, len(trial.dataset.test or ()), limits)
    return Measured(replace(costs, spent=clock.now() - began), devices, timed.bfloat16_speed_up > 1)


def costs_of(
    timed: Timed,
    here: Sequence[NetTiming],
    devices: Devices,
    nets: Sequence[tuple[int, bool]],
    sides: Sequence[int],
    test_images: int,
    limits: Limits,
) -> Costs:
    """Returns the costs, with nothing spent yet.

    Args:
        here: The timings of the students on this machine's cores, which export the files.
        nets: For each student, the side that it was timed at and whether it is pretrained.
    """
    if timed.steps:
        seconds = [step.image for step in timed.steps]
        forward = seconds[0] / TRAINING_PER_FORWARD
    else:  # a pretrained net is partly frozen
        factors = (
            TRAINING_PER_FORWARD * (1 if is_pretrained else UNFROZEN_SLOW_DOWN)
            for _, is_pretrained in nets
        )
        seconds = [factor * net.forward for factor, net in zip(factors, timed.nets, strict=True)]
        forward = timed.nets[0].forward
    to_train = sum(each / side**2 for each, (side, _) in zip(seconds, nets, strict=True))
    to_train /= timed.bfloat16_speed_up * (1 + TOWER_EFFICIENCY * (devices.multiple - 1))
    readers, area = devices.multiple if devices.is_on_ray else 1, nets[0][0] ** 2

    stage = STAGE_PER_TRACING * sum(net.tracing for net in timed.nets)
    stage += COMPILED_GRAPHS * sum(step.compiling for step in timed.steps)
    teaching = TEACHING_PER_TRACING * here[0].tracing
    if devices.is_on_ray:
        stage += RAY_START_SECONDS
        teaching += ACTOR_START_SECONDS * (2 + len(timed.teachers))
    models = [each.description for each in timed.teachers]  # one of which may be what ships
    shippable = [m.parameters for m in models if limits.may_allow(m.parameters, m.latency_ms)]
    delivery = DELIVERY_PER_TRACING * max(net.tracing for net in here)
    delivery += TEACHER_EXPORT_PER_MILLION * max(shippable, default=0) / 1e6
    to_deliver = here[0].forward / area * (DELIVERY_PER_FORWARD + FILE_PER_FORWARD * test_images)
    return Costs(
        spent=0,
        teaching=teaching,
        stage=stage,
        training={side: to_train * side**2 for side in sides},
        frozen={side: (forward * side**2 / area + timed.reading) / readers for side in sides},
        delivery={side: delivery + to_deliver * side**2 for side in sides},
        backbones=[
            {side: each / readers for side, each in teacher.seconds.items()}
            for teacher in timed.teachers
            if teacher.is_pretrained
        ],
        other_teachers=sum(min(t.seconds.values()) for t in timed.teachers if not t.is_pretrained),
    )
