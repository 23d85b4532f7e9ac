"""What follows the last step: the members are calibrated, measured, timed and saved."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dml.data import Dataset
from dml.evaluation import stored_predictions
from dml.evaluation.comparison import Comparison
from dml.evaluation.predictions import Predictions
from dml.evaluation.stored_predictions import SplitPredictions
from dml.inference import latency
from dml.plan import Plan
from dml.runs.folder import RunFolder
from dml.runs.summary import (
    Cost,
    PeerSummary,
    PruningSummary,
    SameTimeSummary,
    Scores,
    TeacherSummary,
    TwinSummary,
)
from dml.system.backend import Tensor, tf
from dml.system.hardware import without_lone_image
from dml.training.cohort.cohort import Cohort
from dml.training.devices.towers import Towers
from dml.training.record.alignment_sheet import alignment_sheet
from dml.training.validation.evaluator import ENSEMBLE, Evaluator

SECONDS_TO_TIME = 0.25  # for each net

# For each held-out split, the predictions of each member at its best step.
PredictionsBySplit = Mapping[str, Mapping[str, Predictions]]


def describe_peers(plan: Plan, cohort: Cohort) -> list[PeerSummary]:
    """Returns what is known of the peers and their twins before they have been measured."""
    same_time = {
        peer: SameTimeSummary(name=twin.member.name)
        for twin in plan.same_time_twins
        for peer in twin.peers
    }
    return [
        PeerSummary(
            name=peer.name,
            net=peer.card.net,
            parameters=peer.parameters,
            licences=peer.card.licences,
            baseline=TwinSummary(name=twin.name) if (twin := cohort.twins.get(peer.name)) else None,
            baseline_time=same_time.get(peer.name),
        )
        for peer in cohort.peers
    ]


def finish_members(
    plan: Plan,
    cohort: Cohort,
    evaluator: Evaluator,
    run: RunFolder | None,
    steps: Mapping[str, int],
) -> tuple[list[PeerSummary], Scores | None, PredictionsBySplit]:
    """Gives each member its chosen weights and its temperature, measures it, and saves it.

    Args:
        run: The folder to write to, on the chief worker.
        steps: The step that each member's weights are from, by its name.

    Returns:
        The summaries of the peers and of their ensemble, and the predictions behind them.
    """
    dataset = plan.dataset
    for member in cohort.members:
        member.write_weights(member.best)
    if dataset.validation:
        sample = plan.task.calibration_images(dataset.validation, cohort.classes)
        for member, outputs in zip(cohort.members, evaluator.outputs(sample), strict=True):
            fitted = plan.task.calibrate(outputs, sample, plan.selected_by)
            member.card = member.card.model_copy(update=fitted)
    splits = {name: split for name, split in dataset.splits().items() if name != "train"}
    predictions = {name: evaluator(split, len(cohort.peers)) for name, split in splits.items()}

    scores: dict[str, dict[str, Any]] = {}
    for member in cohort.members:
        scores[member.name] = own = _measured(plan, predictions, member.name)
        own |= {"best_step": steps[member.name], "temperature": member.card.temperature}
        if member.card.task != plan.task:  # so that a lost model file can be made again
            own["task"] = member.card.task.model_dump()
        member.card = member.card.model_copy(update={"headline": own["headline"]})
    if run:
        for member in cohort.members:
            member.save(run)
            if member.card.head.align:
                sheet = alignment_sheet(member, dataset.validation or dataset.train)
                run.alignment_sheet(member.name).write(sheet)
        stored = {name: SplitPredictions.of(splits[name], predictions[name]) for name in splits}
        stored_predictions.write(run, stored)
    ensemble = None
    if len(cohort.peers) > 1:
        ensemble = Scores(**_measured(plan, predictions, ENSEMBLE))
    return _score_peers(plan, cohort, scores, predictions), ensemble, predictions


def finish_teachers(
    summaries: list[TeacherSummary], cohort: Cohort, evaluator: Evaluator, dataset: Dataset
) -> list[TeacherSummary]:
    """Adds the test scores of each teacher that ran on every batch."""
    entries = {
        teacher.name: {
            "test": evaluator.of_teacher(teacher, dataset.test, dataset.validation).metrics()
        }
        for teacher in cohort.live_teachers
        if dataset.test
    }
    return [summary.model_copy(update=entries.get(summary.name, {})) for summary in summaries]


def measure_costs(plan: Plan, cohort: Cohort, towers: Towers, run: RunFolder) -> dict[str, Cost]:
    """Returns the latency of each member and live teacher, and the size of each saved file.

    Members with the same net and image size are timed once. All workers must call this together.
    """
    costs = {
        t.name: Cost(**_time(t.infer, plan.dataset, towers)._asdict()) for t in cohort.live_teachers
    }
    by_net: dict[object, latency.Latency] = {}
    for member in cohort.members:
        if (net := (member.card.net, member.card.image_size)) not in by_net:
            by_net[net] = _time(member.net.infer_as_saved, plan.dataset, towers)
        size = run.model_file(member.name).size()
        costs[member.name] = Cost(**by_net[net]._asdict(), size_bytes=size)
    return costs


def _time(infer: Callable[[Tensor], Any], dataset: Dataset, towers: Towers) -> latency.Latency:
    graph = tf.function(lambda image: infer(image).logits, autograph=False)
    image = without_lone_image(np.zeros((1, *dataset.shape), np.uint8))
    return latency.measure(lambda: graph(image).numpy(), SECONDS_TO_TIME, towers.least_over_workers)


def _score_peers(
    plan: Plan,
    cohort: Cohort,
    scores: Mapping[str, dict[str, Any]],
    predictions: PredictionsBySplit,
) -> list[PeerSummary]:
    """Returns the peers with their gains, and with each member's entries in `scores`."""
    peers = []
    for peer, member in zip(describe_peers(plan, cohort), cohort.peers, strict=True):
        entries = dict(scores[peer.name])
        if member.pruning and member.unpruned_bytes:
            entries["pruning"] = PruningSummary(
                sparsity=member.pruning.sparsity(),
                compressed_bytes=member.compressed_bytes(),
                compressed_bytes_before=member.unpruned_bytes,
            )
        if twin := peer.baseline:
            test = predictions["test"]
            gain = Comparison.of(test[peer.name], test[twin.name], plan.headline_metric)
            entries["baseline"] = TwinSummary(name=twin.name, **scores[twin.name], **vars(gain))
        peers.append(peer.model_copy(update=entries))
    return peers


def _measured(plan: Plan, predictions: PredictionsBySplit, name: str) -> dict[str, Any]:
    """Returns the entries of `Scores` for the model of that name."""
    by_split = {split: by_member[name] for split, by_member in predictions.items()}
    metrics = {split: each.metrics() for split, each in by_split.items()}
    return {"headline": plan.headline(by_split)} | metrics
