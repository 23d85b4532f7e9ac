"""Turns a time budget into a number of steps, and refuses one that the teacher would use up."""

import math
from dataclasses import dataclass

from dml.config.quantities import seconds_text
from dml.errors import InputError
from dml.plan.plan import Plan
from dml.plan.schedule import MAX_STEPS_UNSAVED, StepSchedule
from dml.system import clock

FORWARD_SHARE = 1 / 3  # of a training step's time
VALIDATION_SHARE = 0.03  # of the budget, at most
MAX_VALIDATIONS = 20
MIN_STEPS = 10
MIN_SECONDS_AFTER_PASS = 30  # to build the nets, take some steps and save them
# These two were measured with mobilenetv3_small_075 on two cores of an AMD EPYC.
SECONDS_TO_FINISH = 3  # to save each member, and to log it to MLflow
INFERENCE_TRACING = 0.5  # to trace the graphs that validate and time the nets, over the step's
SPEED_TOLERANCE = 1.15  # by which a step may be slower than expected on an unchanged machine
MAX_SLOW_DOWN = 2  # more than that says that the expectation was wrong, as it may be for a GPU
MARGIN = 1.15  # of a budget that is suggested, since the next timing will differ


@dataclass(frozen=True)
class Timings:
    """What a few trial steps showed, in seconds.

    Attributes:
        left: The part of the budget that remains.
        step: The time of one step.
        save: The time of one checkpoint.
        tracing: What the first step took longer, to build its graph.
        forward: The time of all members on an image that is measured, if that is no fixed share of
            a step's, as with frozen stages or peers that sit out steps.
    """

    left: float
    step: float
    save: float
    tracing: float
    forward: float | None = None


def fitted_schedule(plan: Plan, timings: Timings) -> StepSchedule:
    """Returns the schedule that uses up the time that is left, validating and saving included."""
    recipe, dataset, steps_per_epoch = plan.recipe, plan.dataset, plan.schedule.steps_per_epoch
    validating = forward_seconds(plan, timings) * len(dataset.validation or ())
    left = timings.left - seconds_after_steps(plan, timings)

    affordable = VALIDATION_SHARE * left / (validating + timings.save)
    validations = min(max(affordable, 1), MAX_VALIDATIONS)
    epochs_between = math.ceil(max(left, 1) / timings.step / validations / steps_per_epoch)
    validate_every = recipe.validate_every or epochs_between * steps_per_epoch
    checkpoint_every = recipe.checkpoint_every or min(validate_every, MAX_STEPS_UNSAVED)
    per_step = timings.step + validating / validate_every + timings.save / checkpoint_every
    steps = max(int(left / per_step), MIN_STEPS)
    return StepSchedule(steps, steps_per_epoch, validate_every, checkpoint_every)


def seconds_after_steps(plan: Plan, timings: Timings) -> float:
    """Returns the time to leave after the last step, to measure and save, and for what follows."""
    dataset, pace = plan.dataset, plan.pace
    images = 2 * len(dataset.validation or ()) + len(dataset.test or ())  # to calibrate, and score
    fixed = INFERENCE_TRACING * timings.tracing + SECONDS_TO_FINISH * len(plan.members)
    if pace:
        slow_down = timings.step / plan.images_in_a_batch / pace.image_seconds
        fixed = (fixed + pace.reserve) * min(max(slow_down / SPEED_TOLERANCE, 1), MAX_SLOW_DOWN)
    return fixed + images * forward_seconds(plan, timings)


def forward_seconds(plan: Plan, timings: Timings) -> float:
    """Returns the time to run all members on one image."""
    return timings.forward or FORWARD_SHARE * timings.step / plan.images_in_a_batch


def check_pass_fits(seconds: float, budget: float, deadline: float) -> None:
    """Refuses a teacher's pass that leaves no time to train before the `clock.now` `deadline`."""
    check_budget(budget, budget - (deadline - clock.now()), seconds, MIN_SECONDS_AFTER_PASS)


def check_budget(budget: float, spent: float, teacher: float, training: float) -> None:
    """Refuses a budget that is less than these seconds, and names one that would do.

    Args:
        budget: The whole budget.
        spent: The part of it that has gone.
        teacher: The time of the teachers' pass, which is 0 without a teacher.
        training: The least time that must be left after the pass.
    """
    if (least := spent + teacher + training) > budget:
        needs = [f"the teacher's pass over the images about {teacher:,.0f} s"] if teacher else []
        raise InputError(
            f"A time of {seconds_text(budget)} is too short. Here, the least training takes about "
            f"{', and '.join([f'{training:,.0f} s', *needs])}. "
            f"Give at least --time {seconds_text(rounded_up(MARGIN * least))}."
        )


def rounded_up(seconds: float) -> int:
    """Returns a time in whole minutes or, if it is short, in tens of seconds."""
    unit = 60 if seconds > 300 else 10
    return unit * math.ceil(seconds / unit)
