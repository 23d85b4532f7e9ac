"""Times a few training steps and then undoes them, so that a time budget can become steps."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from dml.data import Batch
from dml.plan import Plan
from dml.plan.time_budget import Timings
from dml.system import clock
from dml.training.cohort.cohort import Cohort
from dml.training.devices.towers import Towers, fed
from dml.training.record.timer import WARM_UP_STEPS
from dml.training.step.train_step import TrainStep
from dml.training.validation.evaluator import Evaluator

TRIAL_SHARE = 0.015  # of the budget
MAX_TRIAL_SECONDS = 20
MIN_TRIAL_STEPS, MAX_TRIAL_STEPS = 3, 200
DISTINCT_BATCHES = 2  # so that their images are decoded already, as most of a run's are


def time_steps(
    plan: Plan, cohort: Cohort, towers: Towers, step: TrainStep, read: Callable[[int], Batch]
) -> Timings:
    """Returns the timings of the slowest worker. All workers must call this together.

    Args:
        cohort: Its members, which are left as they were.
        step: The training step, which is traced here.
        read: Returns this worker's rows of a batch.
    """
    budget, deadline = plan.time or 0, plan.deadline or 0
    began = time.perf_counter()
    states = [member.state() for member in cohort.members]
    save_seconds = 3 * (time.perf_counter() - began)  # copying is about a third of saving
    first_read, second_read = (_seconds(lambda: read(0)) for _ in range(2))
    dataset = plan.dataset
    images = len(dataset.train) + len(dataset.unlabelled or ())
    images += len(dataset.validation or ()) + len(dataset.test or ())
    loaders = towers.loaders(plan.images_in_a_batch, dataset.shape)
    decoding = max(first_read - second_read, 0) * images / plan.images_in_a_batch / loaders

    seconds: list[float] = []
    trial_seconds = 0 if plan.pace else min(TRIAL_SHARE * budget, MAX_TRIAL_SECONDS)
    cycle = max(member.every for member in cohort.members)  # steps, in which each has its turn
    steps = range(WARM_UP_STEPS + max(MAX_TRIAL_STEPS, 2 * cycle))
    with closing(fed(lambda i: read(i % DISTINCT_BATCHES), step.place, steps, loaders)) as batches:
        for index in steps:
            timed = seconds[WARM_UP_STEPS:]
            is_enough = (
                len(timed) >= max(MIN_TRIAL_STEPS, 2 * cycle) and sum(timed) >= trial_seconds
            )
            began = time.perf_counter()
            # The step makes the workers agree.
            _, stop = step.fetch([step.start(index, next(batches), is_enough)])
            seconds.append(time.perf_counter() - began)
            if stop:
                break
    for member, state in zip(cohort.members, states, strict=True):
        member.restore(state)

    starts = range(WARM_UP_STEPS, len(seconds) - cycle + 1, cycle)
    usual = statistics.median(statistics.mean(seconds[i : i + cycle]) for i in starts)
    left = deadline - clock.now()
    return Timings(
        left=towers.least_over_workers(left - min(decoding, left / 2)),
        step=-towers.least_over_workers(-usual),
        save=-towers.least_over_workers(-save_seconds),
        tracing=-towers.least_over_workers(min(usual - seconds[0], 0)),
    )


def with_forward(timings: Timings, plan: Plan, of_peers: Evaluator, towers: Towers) -> Timings:
    """Adds the time to run the members on an image. All workers must call this together."""
    sample = plan.dataset.train.sample(plan.batch_size)
    first, warm = (_seconds(lambda: of_peers.features(sample)) for _ in range(2))
    slowest = -towers.least_over_workers(-warm)
    forward = slowest / len(sample) * len(plan.members) / len(plan.peers)
    left = towers.least_over_workers(timings.left - first - warm)
    return replace(timings, forward=forward, left=left)


def _seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began
