"""Shares the time of `dml distil` between the teachers, the baseline and the student.

It is arithmetic on plain numbers. `costs.py` measures them, and nothing here reads a clock.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dml.plan.time_budget import check_budget, rounded_up

DEFAULT_SECONDS, ALWAYS_ACCEPTED_SECONDS = 600, 90
MIN_TRAINING_SECONDS = 5
LEAST_SIDE = 64  # to which images shrink, if there is no time to see each of them once

# Shares of the time that is left after the fixed costs.
TEACHER_SHARE = 0.3
REFINEMENT_SHARE = 0.22  # up to which the teachers see larger images
SLACK_SHARE = 0.03  # by which they may outlast their estimate. The student gets what they leave
UNLABELLED_SHARE = 0.15  # in which the frozen student and the fastest backbone see more of those
SECOND_ROUND_SHARE = 0.05  # beyond which the student's own steps are worth more
TEST_SHARE = 0.04  # in which the teachers are measured
BASELINE_SHARE = 0.27  # of the time in which nets train

MIN_UNLABELLED, MIN_TEST_IMAGES = 500, 50  # that take part, however short the time
MIN_LABELS_TO_JOIN = 200  # with fewer, a fine-tuned net knows nothing that the backbones do not
# A net alone has converged after some epochs and enough images, but few images need no more than
# many epochs. It is no fair baseline without some steps.
BASELINE_EPOCHS, MOST_EPOCHS, LEAST_STEPS, BATCH_SIZE = 50, 150, 100, 64
# A batch grows with the devices only while a student still has this many steps.
STEPS_ON_MANY_DEVICES = 1000
# With this many labels, in all and in a class, the first epochs on them gain more than teachers do.
MANY_LABELS, MANY_IN_A_CLASS, EPOCHS_BEFORE_TEACHERS = 1000, 50, 10
# After so many epochs, a student gains more from finer inputs than from more steps.
ENOUGH_EPOCHS, ENOUGH_UNLABELLED_EPOCHS = 15, 8


@dataclass(frozen=True)
class Costs:
    """What the work takes on this machine and its devices, in seconds.

    An image size is given as the side of the square with the same area.

    Attributes:
        spent: The part of the budget that has gone already.
        teaching: To start and to finish a stage that fits the teachers' heads.
        stage: To start and to finish a stage that trains one copy of the nets.
        training: For one copy of the nets to train on one image, at each size that they may have.
        frozen: For the frozen student to see one image, at the same sizes.
        delivery: To export the files, measure them and write the report, at the same sizes.
        backbones: For each teacher of the cohort to see one image, at each size that it may have.
        other_teachers: For all the other teachers to see one image.
    """

    spent: float
    teaching: float
    stage: float
    training: Mapping[int, float]
    frozen: Mapping[int, float]
    delivery: Mapping[int, float]
    backbones: Sequence[Mapping[int, float]] = ()
    other_teachers: float = 0


@dataclass(frozen=True)
class Constraints:
    """What the user and the nets ask of an allocation.

    Attributes:
        seconds: The whole budget, or None for the default.
        copies: How often the student's stage trains each net, side by side.
        usual_side: The image size below which the nets do not go for the sake of more steps.
        enough_images: How many images a net must see to converge.
        devices: Those that share a step, whose batch grows with them.
    """

    seconds: float | None
    copies: int
    usual_side: int
    enough_images: int
    devices: int = 1


@dataclass(frozen=True)
class ImageCounts:
    """The sizes of the splits.

    Attributes:
        grouped: The images that a backbone should see before the first stage, to draw the splits.
    """

    train: int
    validation: int
    test: int
    unlabelled: int = 0
    grouped: int = 0


@dataclass(frozen=True)
class TeacherWork:
    """A backbone's image size, and whether it has the time to help to group the photos."""

    side: int
    groups: bool


@dataclass(frozen=True)
class Allocation:
    """How the time is spent. A stage that has no seconds is left out.

    Attributes:
        seconds: The whole budget.
        side: The students' image size.
        unlabelled: How many of the unlabelled images take part.
        test: How many of the test images the teachers are measured on.
        grouping_seconds: The part of the backbones' passes that comes before the first stage.
        teaching_seconds: The time of the stage that runs the teachers and fits their heads.
        baseline_seconds: The time of the stage that trains the nets alone.
        second_round_seconds: The time of the stage in which that net joins the teachers.
        student_seconds: The time of the stage that distils.
        student_images: How many images each student is expected to train on.
    """

    seconds: float
    side: int
    backbones: tuple[TeacherWork, ...]
    unlabelled: int
    test: int
    grouping_seconds: float
    teaching_seconds: float
    baseline_seconds: float
    second_round_seconds: float
    student_seconds: float
    student_images: float


def allocate(costs: Costs, limits: Constraints, data: ImageCounts) -> Allocation:
    """Decides the teachers' work, the students' image size, and the time of each stage.

    Until the students can see enough images, more time only buys more of them, for the students and
    for the teachers. From then on it buys a baseline, and after that larger images.

    Raises:
        InputError: The time is under 90 seconds and too short. The message has one that would do.
    """
    sides = sorted(costs.training)
    usual = [side for side in sides if side <= limits.usual_side] or sides[:1]
    usual = [side for side in usual if side >= LEAST_SIDE] or usual[-1:]
    fixed = costs.teaching + limits.copies * costs.stage + costs.delivery[usual[-1]]
    images = data.train + data.validation + data.test + min(data.unlabelled, MIN_UNLABELLED)
    passes = {side: images * (costs.frozen[side] + costs.other_teachers) for side in usual}
    roomy = fixed + passes[usual[-1]] / TEACHER_SHARE
    budget = limits.seconds or max(DEFAULT_SECONDS, rounded_up(roomy))
    if budget < ALWAYS_ACCEPTED_SECONDS:
        needed = passes[usual[0]] + fixed + MIN_TRAINING_SECONDS
        check_budget(budget, costs.spent, 0, min(needed, ALWAYS_ACCEPTED_SECONDS - costs.spent))
    left = max(budget - costs.spent - fixed, 0)
    least = max((side for side in usual if passes[side] <= TEACHER_SHARE * left), default=usual[0])

    def shared(side: int, has_baseline: bool) -> Allocation:
        further = costs.delivery[side] - costs.delivery[usual[-1]]
        return _shared(costs, limits, data, budget, max(left - further, 0), side, has_baseline)

    def at(side: int, has_baseline: bool) -> Allocation | None:
        plan = shared(side, has_baseline)
        by_epochs = max(ENOUGH_EPOCHS * data.train, ENOUGH_UNLABELLED_EPOCHS * plan.unlabelled)
        # Many images must not keep a baseline out, but only keep the images small.
        enough = max(limits.enough_images, by_epochs if side > least else 0)
        alone = (plan.baseline_seconds - costs.stage) / costs.training[side]
        batch = BATCH_SIZE * batch_factor(limits.devices, plan.student_images)
        is_fair = not has_baseline or alone >= LEAST_STEPS * min(batch, data.train)
        return plan if plan.student_images >= enough and is_fair else None

    wants_baseline = bool(data.test or _joins(costs, data))
    plans = (at(side, wants_baseline) for side in sides[::-1] if side >= least)
    return next(filter(None, plans), None) or shared(least, False)


def teachers_pay(allocation: Allocation, train: int, classes: int) -> bool:
    """Returns whether the teachers are worth their time, which the student could have instead."""
    has_many = train >= max(MANY_LABELS, MANY_IN_A_CLASS * classes)
    return not has_many or allocation.student_images >= EPOCHS_BEFORE_TEACHERS * train


def _joins(costs: Costs, data: ImageCounts) -> bool:
    """Returns whether a net that was trained alone would have anything to add to the cohort."""
    return bool(costs.backbones and data.unlabelled and data.train >= MIN_LABELS_TO_JOIN)


def _shared(
    costs: Costs,
    limits: Constraints,
    data: ImageCounts,
    budget: float,
    left: float,
    side: int,
    has_baseline: bool,
) -> Allocation:
    """Shares out the seconds that are `left` after the fixed costs, for students of one size."""
    # An image that no backbone sees has little to teach, and still takes the student's time.
    fastest = min((min(by_side.values()) for by_side in costs.backbones), default=0)
    usual = max((s for s in costs.frozen if s <= limits.usual_side), default=min(costs.frozen))
    per_image = costs.frozen[usual] + fastest + costs.other_teachers
    affordable = int(UNLABELLED_SHARE * left / per_image)
    unlabelled = min(data.unlabelled, max(affordable, MIN_UNLABELLED))
    cheapest = sum(min(by_side.values()) for by_side in costs.backbones) + costs.other_teachers
    test = min(data.test, max(int(TEST_SHARE * left / (cheapest or 1e-9)), MIN_TEST_IMAGES))
    taught = data.train + unlabelled
    frozen = (taught + data.validation + data.test) * costs.frozen[side]
    others = (taught + data.validation + test) * costs.other_teachers

    images = max(taught + min(data.validation, test or data.validation) + test, data.grouped)
    work, grouping, wanted = _backbones_work(costs, images, data.grouped, left)
    passes = min(wanted + SLACK_SHARE * left * bool(wanted), TEACHER_SHARE * left)
    training = max(left - frozen - others - passes, MIN_TRAINING_SECONDS)
    baseline = second_round = 0.0
    if has_baseline:
        is_cheap = frozen <= SECOND_ROUND_SHARE * left
        second_round = costs.teaching + frozen if _joins(costs, data) and is_cheap else 0
        training -= costs.stage + second_round
        most = MOST_EPOCHS * max(data.train, 1)
        needed = max(BASELINE_EPOCHS * data.train, min(limits.enough_images, most))
        baseline = min(needed * costs.training[side], BASELINE_SHARE * training)
    students = training - baseline
    return Allocation(
        seconds=budget,
        side=side,
        backbones=work,
        unlabelled=unlabelled,
        test=test,
        grouping_seconds=grouping,
        teaching_seconds=costs.teaching + frozen + passes - grouping,
        baseline_seconds=costs.stage + baseline if has_baseline else 0,
        second_round_seconds=second_round,
        student_seconds=limits.copies * costs.stage + others + students,
        student_images=students / costs.training[side] / limits.copies,
    )


def _backbones_work(
    costs: Costs, images: int, grouped: int, left: float
) -> tuple[tuple[TeacherWork, ...], float, float]:
    """Returns each backbone's work, the seconds for grouping, and those in which all see `images`.

    The fastest ones group the photos, as far as the teachers' share of the time goes.
    """
    sides = [min(by_side) for by_side in costs.backbones]

    def seconds() -> list[float]:
        return [by_side[side] for by_side, side in zip(costs.backbones, sides, strict=True)]

    for index, by_side in enumerate(costs.backbones):
        spare = REFINEMENT_SHARE * left / images - sum(seconds()) + by_side[sides[index]]
        sides[index] = max(
            (side for side in by_side if by_side[side] <= spare), default=sides[index]
        )
    grouping, groups = 0.0, [False] * len(sides)
    for cost, index in sorted((cost, index) for index, cost in enumerate(seconds())):
        if grouping + grouped * cost <= TEACHER_SHARE * left:
            grouping, groups[index] = grouping + grouped * cost, True
    return tuple(map(TeacherWork, sides, groups)), grouping, images * sum(seconds())


def batch_factor(devices: int, images: float) -> int:
    """Returns how many times `BATCH_SIZE` a step has, for a student that sees so many images.

    Each device then has a whole batch, where a part of one would leave it idle. The learning rate
    goes up by the root of the factor, as suits Adam (Malladi et al. 2022).
    """
    return int(max(min(devices, images // (STEPS_ON_MANY_DEVICES * BATCH_SIZE)), 1))
