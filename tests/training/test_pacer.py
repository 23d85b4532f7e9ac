"""A run that keeps to a deadline, on a made-up clock."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from dml.plan import Pace
from dml.plan.time_budget import Timings, seconds_after_steps
from dml.training.devices.towers import Towers
from dml.training.step import pacer
from tests import helpers

STEP = 0.1


@pytest.fixture
def paced(shapes, monkeypatch):
    """A function that takes the steps, and returns their number and the time of the whole run."""
    clock = SimpleNamespace(now=lambda: clock.time, perf_counter=lambda: clock.time, time=0)
    monkeypatch.setattr(pacer, "clock", clock)
    monkeypatch.setattr(pacer, "time", clock)

    def run(slow_down, loss, stops_when_flat=False, steps=2750):
        plan = helpers.planned(nets=helpers.LINEAR, data=str(shapes), steps=steps, batch_size=10)
        plan = replace(plan, deadline=300, pace=Pace(20, STEP / 10, stops_when_flat))
        timings = Timings(left=300, step=STEP, save=0, tracing=2)
        watcher, schedule, done = pacer.Pacer(plan, timings, Towers()), plan.schedule, 0
        while done < schedule.steps:
            clock.time, done = clock.time + STEP * slow_down(clock.time), done + 1
            reports = [{"net": SimpleNamespace(values={"task_loss": loss(done)})}]
            schedule = replace(
                schedule, steps=watcher.revised(schedule, done, reports) or schedule.steps
            )
        return done, clock.time + slow_down(clock.time) * seconds_after_steps(plan, timings)

    return run


@pytest.mark.parametrize(
    "slow_down",
    [lambda t: 1, lambda t: 1 + (t > 150), lambda t: 2 - (t > 100), lambda t: 1 + (t % 40 > 20)],
    ids=["steady", "half speed from midway", "a busy start", "on and off"],
)
def test_it_ends_on_time_whatever_the_speed_does(paced, slow_down):
    assert paced(slow_down, lambda step: 1)[1] == pytest.approx(300, rel=0.07)


def test_a_baseline_stops_soon_after_its_loss_is_flat(paced):
    steps, _ = paced(lambda t: 1, lambda step: 0.5 + 2 * 0.98**step, stops_when_flat=True)
    assert 1000 < steps < 1700


def test_a_baseline_that_still_improves_keeps_its_time(paced):
    assert paced(lambda t: 1, lambda step: 3 - step / 1000, stops_when_flat=True)[0] > 2700


def test_a_run_that_a_busy_moment_made_too_short_goes_on(paced):
    assert paced(lambda t: 1, lambda step: 1, steps=10)[1] == pytest.approx(300, rel=0.07)
