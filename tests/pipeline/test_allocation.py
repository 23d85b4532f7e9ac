"""How `dml distil` shares out its time, on plain numbers."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dml.config import Config
from dml.distiller.allocation import Constraints, Costs, ImageCounts, allocate, teachers_pay
from dml.errors import InputError
from dml.pipeline.budget import Budget

MANY = settings(max_examples=200)
STUDENT_SIDES = (64, 96, 128, 160, 192, 224)


def by_area(seconds, sides):
    return {side: seconds * (side / sides[0]) ** 2 for side in sides}


# About those of mobilenetv3_minimal, DINOv2-small and MobileNetV3-large on two cores.
TWO_CORES = Costs(
    spent=14,
    teaching=5,
    stage=11,
    delivery={side: 12 + seconds for side, seconds in by_area(1.3, STUDENT_SIDES).items()},
    training=by_area(4e-4, STUDENT_SIDES),
    frozen=by_area(2e-4, STUDENT_SIDES),
    backbones=[by_area(0.017, (140, 182, 224)), by_area(0.004, (160, 224))],
)


def within(seconds, usual_side=160):
    return Constraints(seconds, 1, usual_side, 30_000)


@st.composite
def problems(draw):
    """Costs, limits and data, with a budget from 90 seconds to hours."""
    sides = draw(st.sampled_from([(32, 48, *STUDENT_SIDES), (96, 128), (28,)]))
    training = 10 ** draw(st.floats(-5, -2))
    backbones = draw(st.lists(st.floats(-3.5, -0.5), max_size=3))
    costs = Costs(
        *(draw(st.floats(0, most)) for most in (60, 20, 40)),
        delivery=dict.fromkeys(sides, draw(st.floats(0, 90))),
        training=by_area(training, sides),
        frozen=by_area(training / 2, sides),
        backbones=[by_area(10**exponent, (140, 182, 224)) for exponent in backbones],
    )
    train = round(10 ** draw(st.floats(0.5, 4.3)))
    validation, test = (draw(st.sampled_from([0, train // 10, 1000])) for _ in range(2))
    unlabelled = draw(st.sampled_from([0, 200, 1870, 50_000]))
    grouped = draw(st.sampled_from([0, train + validation + test]))
    limits = Constraints(
        90 + 10 ** draw(st.floats(-2, 4.3)),
        1 if backbones else 2,
        draw(st.sampled_from([64, 96, 160])),
        draw(st.sampled_from([30, 150])) * 1000,
    )
    return costs, limits, ImageCounts(train, validation, test, unlabelled, grouped)


def assert_no_less(more, less, limits):
    """A student gives up steps only for the usual image size, or once it has enough of them."""
    assert more.unlabelled >= less.unlabelled and more.test >= less.test
    if more.side <= less.side or more.side > limits.usual_side:
        assert more.student_images >= min(less.student_images, limits.enough_images) * (1 - 1e-9)


@MANY
@given(problems(), st.floats(-2, 3.5))
def test_more_time_never_gives_fewer_steps_or_images(problem, exponent):
    costs, limits, data = problem
    longer = replace(limits, seconds=limits.seconds + 10**exponent)
    assert_no_less(allocate(costs, longer, data), allocate(*problem), limits)


@MANY
@given(problems(), st.floats(0.1, 1))
def test_a_slower_machine_never_gets_more(problem, factor):
    costs, limits, data = problem

    def scaled(by_side):
        return {side: factor * seconds for side, seconds in by_side.items()}

    faster = Costs(
        *(factor * each for each in (costs.spent, costs.teaching, costs.stage)),
        scaled(costs.training),
        scaled(costs.frozen),
        scaled(costs.delivery),
        list(map(scaled, costs.backbones)),
    )
    assert_no_less(allocate(faster, limits, data), allocate(*problem), limits)


@MANY
@given(problems())
def test_the_parts_add_up_to_the_budget_and_the_baseline_never_starves_the_student(problem):
    costs, limits, data = problem
    plan = allocate(*problem)
    teachers = plan.grouping_seconds + plan.teaching_seconds + plan.second_round_seconds
    total = costs.spent + teachers + plan.baseline_seconds + plan.student_seconds
    total += costs.delivery[plan.side]
    students = plan.student_seconds - limits.copies * costs.stage
    assert students == pytest.approx(5) or total == pytest.approx(limits.seconds)
    assert students == pytest.approx(
        limits.copies * plan.student_images * costs.training[plan.side]
    )
    assert min(data.unlabelled, 500) <= plan.unlabelled <= data.unlabelled
    if plan.baseline_seconds:
        alone = plan.baseline_seconds - costs.stage
        assert plan.student_images >= limits.enough_images and alone < students / 2
        assert alone / costs.training[plan.side] >= 100 * min(64, data.train) * (1 - 1e-9)


@given(st.floats(1, 89), st.integers(10, 50_000))
def test_only_a_time_under_90_seconds_is_refused_and_with_one_that_would_do(seconds, train):
    data = ImageCounts(train, 0, 0)
    try:
        allocate(TWO_CORES, within(seconds), data)
    except InputError as refusal:
        advised = Config.parse({"time": re.search(r"--time (.+)\.$", str(refusal))[1]}).time
        assert seconds < advised <= 110
        assert allocate(TWO_CORES, within(advised), data).seconds == advised
    else:
        assert seconds >= 14 + 5 + 11 + 20 + 5


def test_the_default_time_is_ten_minutes_unless_the_images_need_more():
    budgets = [allocate(TWO_CORES, within(None), ImageCounts(n, 0, 0)) for n in (500, 500_000)]
    assert budgets[0].seconds == 600 < budgets[1].seconds
    assert budgets[0].side >= budgets[1].side == 160


def test_a_short_time_keeps_the_usual_image_size_and_leaves_out_the_baseline():
    short, long = (
        allocate(TWO_CORES, within(seconds), ImageCounts(500, 0, 1000, 1870))
        for seconds in (90, 1800)
    )
    assert (short.side, short.baseline_seconds, short.second_round_seconds) == (160, 0, 0)
    assert long.side == 224 and long.baseline_seconds and long.second_round_seconds
    assert [work.side for work in short.backbones] == [140, 160]
    assert [work.side for work in long.backbones] == [224, 224]


def test_as_many_unlabelled_images_take_part_as_the_fast_backbone_can_see():
    data = ImageCounts(4000, 0, 10_000, 50_000)
    short, long = (allocate(TWO_CORES, within(seconds), data) for seconds in (600, 3600))
    assert 15_000 < short.unlabelled < 0.15 * 600 / 0.004 and long.unlabelled == 50_000
    assert short.baseline_seconds and not short.second_round_seconds


@pytest.mark.parametrize(
    ("seconds", "train", "classes", "expected"),
    [(90, 500, 5, True), (90, 4000, 10, False), (90, 4000, 400, True), (600, 4000, 10, True)],
)
def test_many_labels_get_a_short_time_to_themselves(seconds, train, classes, expected):
    plan = allocate(TWO_CORES, within(seconds), ImageCounts(train, 0, 1000, 2000))
    assert teachers_pay(plan, train, classes) == expected


def test_only_the_fast_backbone_groups_many_photos():
    plan = allocate(TWO_CORES, within(300), ImageCounts(4000, 0, 1000, grouped=5000))
    assert [work.groups for work in plan.backbones] == [False, True]
    assert plan.grouping_seconds == pytest.approx(5000 * 0.004)


@pytest.mark.parametrize(("now", "expected"), [(0, 100), (50, 150), (330, 380), (600, 596)])
def test_the_stages_share_lost_time_and_the_last_one_gets_what_was_won(monkeypatch, now, expected):
    monkeypatch.setattr("dml.system.clock.now", lambda: now)
    budget = Budget(deadline=600, delivery=20, stage=10, image_seconds=0.002)
    deadline, pace = budget.pace([100, 400])
    assert deadline == pytest.approx(expected) and pace.stops_when_flat
    deadline, pace = budget.pace([400])
    assert (deadline, pace.reserve, pace.stops_when_flat) == (600, 20, False)
    assert budget.has_time_to_train() == (now < 570)
