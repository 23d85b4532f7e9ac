"""Trains a run: the cohort, and then one net alone for as long as the cohort took.

That net is a *same-time twin*. The cohort's steps and those of its ordinary twins are timed apart,
and their ratio says how many steps a net alone can take in the cohort's time. It then trains from
the start with a whole schedule of that length. Peers that differ only in their seed share one.
"""

import json
import logging
import math
from collections.abc import Callable
from dataclasses import replace

from dml.config import TensorBoard
from dml.evaluation.comparison import Comparison
from dml.nets.base import FEW_IMAGES, KEPT_START
from dml.plan import MemberPlan, Plan
from dml.runs.events import Event, Listener, Saved, Started
from dml.runs.folder import RunFolder
from dml.runs.summary import MemberSummary, Results, SameTimeSummary
from dml.training.cohort.cohort import PEERS
from dml.training.devices.towers import Towers
from dml.training.trainer import Trainer

logger = logging.getLogger(__name__)


def fit(
    plan: Plan,
    run: RunFolder,
    towers: Towers,
    listener: Listener,
    allow_code: bool,
    should_stop: Callable[[], bool],
) -> Results | None:
    """Does what `Trainer.fit` does, and then trains the plan's same-time twins, if it has any."""
    trainer = Trainer(plan, run, towers, listener, allow_code)
    results = trainer.fit(should_stop)
    if results is None or not plan.same_time_twins:
        return results
    plan, cohort_predictions = trainer.plan, trainer.predictions["test"]
    step_seconds = trainer.timer.part_step_seconds()
    cohort_seconds = results.steps * step_seconds[PEERS] + trainer.timer.totals.get("exchange", 0)
    for member in trainer.cohort.twins.values():  # alone, it sits out no batch
        step_seconds[member.name] *= member.every
    del trainer, member

    def relay(event: Event) -> None:
        if not isinstance(event, Saved):  # the run's summary counts the cohort's steps
            listener(replace(event, is_cohort=False) if isinstance(event, Started) else event)

    comparisons, costs = {}, dict(results.costs)
    for twin in plan.same_time_twins:
        steps = max(round(cohort_seconds / step_seconds[twin.timed_by]), 1)
        steps = round(towers.least_over_workers(steps if towers.is_chief else math.inf))
        name, folder = twin.member.name, run.same_time_twin(twin.member.name)
        logger.info(
            f"The cohort's steps took {cohort_seconds:,.0f} s, which is {steps:,} steps of a net "
            "alone."
        )
        trainer = Trainer(_alone(plan, twin.member, steps), folder, towers, relay, allow_code)
        if (alone := trainer.fit(should_stop)) is None:
            return None
        if towers.is_chief:
            _adopt(run, folder, name)
        costs |= alone.costs
        for peer in twin.peers:
            twin_predictions = trainer.predictions["test"][name]
            gain = Comparison.of(cohort_predictions[peer], twin_predictions, plan.headline_metric)
            comparisons[peer] = SameTimeSummary(
                **alone.peers[0].model_dump(include=set(MemberSummary.model_fields)),
                **vars(gain),
                steps=steps,
                seconds=steps * plan.batch_size / (alone.images_per_second or math.inf),
                cohort_seconds=cohort_seconds,
            )
    peers = [p.model_copy(update={"baseline_time": comparisons[p.name]}) for p in results.peers]
    return results.model_copy(update={"peers": peers, "costs": costs})


def _alone(plan: Plan, twin: MemberPlan, steps: int) -> Plan:
    """Returns the plan of one net that learns from the labelled images alone."""
    update: dict[str, object] = {"tensorboard": TensorBoard()}
    is_few = len(plan.dataset.train) < FEW_IMAGES and plan.recipe.init == "pretrained"
    if is_few and twin.has_fresh_classifier:  # as it would have in a run of its own
        update["keep_start"] = plan.recipe.keep_start or KEPT_START
    return replace(
        plan,
        dataset=replace(plan.dataset, unlabelled=None),
        schedule=replace(plan.schedule, steps=steps),
        time=None,
        deadline=None,
        members=(twin,),
        same_time_twins=(),
        shared_stages=0,
        teachers=(),
        recipe=plan.recipe.model_copy(update=update),
    )


def _adopt(run: RunFolder, folder: RunFolder, twin: str) -> None:
    """Copies a finished twin's models and curves into the run's own files."""
    for name in folder.models.children():
        (run.models / name).write((folder.models / name).read())
    records = [record for record in run.history() if record["member"] != twin]
    records += [record for record in folder.history() if record["member"] == twin]
    run.history_file.write("".join(json.dumps(record) + "\n" for record in records).encode())
