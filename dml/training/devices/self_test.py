"""A short training run on each device, checked against the CPU. `dml doctor` prints it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dml import data
from dml.config import Config
from dml.errors import InputError, cause_text
from dml.plan import DatasetCache, Plan, resolve
from dml.system import hardware, logs
from dml.system.backend import tf
from dml.training import devices
from dml.training.cohort.cohort import Cohort
from dml.training.devices.towers import Towers
from dml.training.step.train_step import TrainStep

RECIPE = {
    "peers": "resnet8,resnet8",
    "data": "digits",  # at their own size, so that a fault of the cache cannot stop the test
    "mutual": "kl",
    "optimizer": {"schedule": "constant", "learning_rate": 0.003},
}
CPU = "CPU:0"
IMAGES_PER_TOWER = 32
MIN_STEPS = 20
MAX_GRADIENT_ERROR = 0.05  # as a share of the gradient's length, which leaves room for TF32


@dataclass(frozen=True)
class DeviceResult:
    """What one device did, in words, and whether that is what it should have done."""

    device: str
    passed: bool
    text: str


@dataclass(frozen=True)
class Trial:
    """The first step's gradients as one vector, the loss of every step, and the speed."""

    gradients: np.ndarray
    losses: list[float]
    images_per_second: float


def check_devices(seconds: float) -> Iterator[DeviceResult]:
    """Trains a small pair for `seconds` on the CPU, on each GPU, and on all GPUs together."""
    with logs.quiet():
        try:
            gpus = devices.set_up(hardware.cores(), None)
        except InputError:  # dml doctor has named the card, and the CPU can still be checked
            gpus = devices.set_up(hardware.cores(), 0)
        recipe = RECIPE | {"batch_size": IMAGES_PER_TOWER * max(gpus, 1)}
        plan = resolve(Config.parse(recipe), DatasetCache(is_quiet=True))
    on_the_cpu = None
    for device, towers in _places(gpus):
        try:
            trial = train_on(towers, plan, seconds)
        except tf.errors.OpError as error:
            yield DeviceResult(device, False, f"{type(error).__name__}: {cause_text(error)}")
            continue
        # Batch norm sees one tower's rows, so the gradients of several towers are not the CPU's.
        yield judge(device, trial, on_the_cpu if towers.count == 1 else None)
        if device == CPU:
            on_the_cpu = trial


def _places(gpus: int) -> Iterator[tuple[str, Towers]]:
    """The device that a run of one tower would choose is used as that run uses it."""
    chosen = "GPU:0" if gpus else CPU
    for device in [CPU, *(f"GPU:{index}" for index in range(gpus))]:
        yield device, Towers(None if device == chosen else tf.distribute.OneDeviceStrategy(device))
    if gpus > 1:
        yield f"{gpus} GPUs", devices.mirrored("GPU", gpus)


def train_on(towers: Towers, plan: Plan, seconds: float) -> Trial:
    """Trains the plan's cohort on some towers, from the same weights and batches as on any."""
    with towers.strategy.scope():
        cohort = Cohort(plan)
    step = TrainStep(cohort, towers, plan.schedule, keep_gradients=True)
    batches = data.Batches(plan.dataset, plan.batch_size, plan.recipe.seed)

    def loss_at(index: int) -> float:
        reports, _ = step(index, batches.at(index), stop=False)
        return float(np.mean([report.values["task_loss"] for report in reports.values()]))

    losses = [loss_at(0)]
    gradients = np.concatenate([np.ravel(part) for part in tf.nest.flatten(step.gradients)])
    began = time.perf_counter()
    while len(losses) <= MIN_STEPS or time.perf_counter() - began < seconds:
        losses.append(loss_at(len(losses)))
    images = (len(losses) - 1) * plan.batch_size
    return Trial(gradients, losses, images / (time.perf_counter() - began))


def judge(device: str, trial: Trial, reference: Trial | None) -> DeviceResult:
    """A device passes if its loss falls, and its first gradients are those of the `reference`."""
    first, last = trial.losses[0], trial.losses[-1]
    passed = last < first
    text = f"{trial.images_per_second:,.0f} images/s, loss from {first:.3f} to {last:.3f}"
    if reference:
        difference = trial.gradients - reference.gradients
        error = np.linalg.norm(difference) / np.linalg.norm(reference.gradients)
        passed = passed and bool(error <= MAX_GRADIENT_ERROR)
        text += f", gradients {error:.2%} from the CPU's"
    return DeviceResult(device, passed, text)
