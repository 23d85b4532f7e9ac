"""A short training run on each device, checked against the CPU. `dml doctor` prints it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dml import data, hardware, logs
from dml.backend import tf
from dml.config import Config
from dml.errors import cause_text
from dml.plan import DatasetCache, Plan, resolve
from dml.training import devices
from dml.training.cohort import Cohort
from dml.training.towers import Towers
from dml.training.train_step import TrainStep

RECIPE = {
    "peers": "resnet8,resnet8",
    "data": {"source": "digits", "image_size": 16},
    "mutual": "kl",
    "batch_size": 32,
    "optimizer": {"schedule": "constant", "learning_rate": 0.003},
}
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
    """Trains a small pair for `seconds` on the CPU, and then on each GPU."""
    with logs.quiet():
        gpus = devices.set_up(hardware.cores(), None)
        plan = resolve(Config.parse(RECIPE), DatasetCache(is_quiet=True))
    reference = None
    for device in ["CPU:0", *(f"GPU:{index}" for index in range(gpus))]:
        try:
            trial = train_on(device, plan, seconds)
        except tf.errors.OpError as error:
            yield DeviceResult(device, False, f"{type(error).__name__}: {cause_text(error)}")
            continue
        yield judge(device, trial, reference)
        reference = reference or trial


def train_on(device: str, plan: Plan, seconds: float) -> Trial:
    """Trains the plan's cohort on one device, from the same weights and batches as on any other."""
    towers = Towers(tf.distribute.OneDeviceStrategy(device))
    with towers.strategy.scope():
        cohort = Cohort(plan)
    step = TrainStep(cohort, towers, plan.schedule, keep_gradients=True)
    batches = data.Batches(plan.dataset, plan.batch_size, plan.seed)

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
