"""Runs a `teach` stage's work, and writes its model, its targets and its predictions."""

import logging
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from dml.data.batching.pool import Pool
from dml.evaluation import stored_predictions
from dml.evaluation.headline import measure_headline
from dml.evaluation.stored_predictions import SplitPredictions
from dml.inference import latency
from dml.models.card import Card
from dml.models.formats import keras_file
from dml.models.network import for_serving, stage_ends
from dml.plan import Plan
from dml.plan.licences import combined, of_start
from dml.runs.folder import RunFolder
from dml.runs.headline import CROSS_VALIDATION
from dml.runs.licences import Licence
from dml.runs.summary import Cost, PeerSummary, Scores, TeacherSummary
from dml.system import host_memory
from dml.system.backend import Model
from dml.teachers.sources.cohort import MEMBER, Targets
from dml.training.cohort.member import card_of
from dml.training.teaching.fitting import Fitting, Outcome
from dml.training.teaching.frozen_student import FrozenStudent
from dml.training.teaching.passes import Backbone, Rows, measured_rows, run_passes

logger = logging.getLogger(__name__)

ALONE = "alone"  # the name of the frozen student whose head knows only the labels
SECONDS_TO_TIME = 0.1


def teach(
    plan: Plan,
    run: RunFolder,
    deadline: float,
    should_stop: Callable[[], bool],
    allow_code: bool,
    pool: Pool | None,
) -> dict[str, Any]:
    """Does the work, and returns the entries of the run's summary.

    The teachers stop at the `clock.now` `deadline`. Once it `should_stop`, what has been computed
    so far is still fitted and written.
    """
    dataset, net_of_student = plan.dataset, FrozenStudent(plan)
    member, network = net_of_student.member, net_of_student.network
    rows, student, teachers = run_passes(
        plan, net_of_student, deadline, should_stop, allow_code, pool
    )
    host_memory.release()
    left_out = [
        s for s in plan.teachers if s.name not in {t.source.name for t in teachers if t.source}
    ]
    warnings = [f"There was no time for {each.block.path}, so it is left out." for each in left_out]
    for warning in warnings:
        logger.warning(warning)

    fitting = Fitting(plan, rows, student, teachers)
    cohort, together, alone = fitting.of_cohort(), *map(fitting.of_student, (True, False))
    logits, embeddings = fitting.targets(cohort)
    net = " + ".join(_short(each.description.net) for each in fitting.peers[::-1])
    parameters = sum(each.description.parameters for each in fitting.peers)
    licences = [x for each in teachers if each.source for x in each.source.licences()]
    digests = rows.images.images.digests()
    targets = Targets(net, parameters, dataset.classes, licences, digests, logits, embeddings)
    targets.write(run.targets_file)

    def write_model(name: str, outcome: Outcome, taught: list[Licence]) -> tuple[Card, Model, int]:
        network.get_layer("logits").set_weights(outcome.head)
        update = {"name": name, "task": outcome.task, "stages": stage_ends(network)}
        update["headline"] = _scores(plan, outcome)["headline"]
        update["licences"] = combined(of_start(member), taught)
        card = card_of(member, plan).model_copy(update=update)
        served = for_serving(network, outcome.task)
        run.model_file(name).write(content := keras_file.calibrated_bytes(served, card))
        return card, served, len(content)

    write_model(ALONE, alone, [])
    card, served, size = write_model(member.name, together, licences)
    splits = dataset.splits() | {CROSS_VALIDATION: fitting.measured}
    stored = {
        name: SplitPredictions.of(splits[name], {member.name: own, ALONE: alone.predictions[name]})
        for name, own in together.predictions.items()
    }
    stored_predictions.write(run, stored)

    frozen = PeerSummary(
        name=member.name,
        net=member.net,
        parameters=served.count_params(),
        licences=card.licences,
        alone=Scores(**_scores(plan, alone)),
        agreement=fitting.agreement(together, logits),
        **_scores(plan, together),
    )
    image = np.zeros((1, *dataset.shape), np.float32)
    timing = latency.measure(lambda: net_of_student.opened().forward(image), SECONDS_TO_TIME)
    entries = {
        "peers": [frozen],
        "warnings": [*plan.warnings, *warnings],
        "costs": {member.name: Cost(**timing._asdict(), size_bytes=size)},
    }
    if not teachers:
        return entries
    tested = len(measured_rows(plan, rows).get("test", ()))
    sample = {"test_images": tested if tested < len(dataset.test or ()) else None}
    return entries | {
        "teachers": [_teacher(plan, fitting, rows, each, sample) for each in teachers[::-1]],
        "cohort": TeacherSummary(
            name=MEMBER,
            net=net,
            parameters=parameters,
            alone=Scores(**_scores(plan, fitting.of_cohort(together=False))),
            **_scores(plan, cohort) | sample,
        ),
    }


def _teacher(
    plan: Plan, fitting: Fitting, rows: Rows, peer: Backbone, sample: dict[str, Any]
) -> TeacherSummary:
    assert peer.source
    keys = ("net", "parameters", "latency_ms", "latency_range_ms")
    return TeacherSummary(
        name=peer.source.name,
        weight=next(
            w for w, each in zip(fitting.weights, fitting.peers, strict=True) if each is peer
        ),
        agreement=fitting.agreement_with_others(peer),
        reads_names=peer.are_answers or None,
        images_seen=int(np.sum(peer.seen.is_known & rows.may_fit)),
        alone=Scores(**_scores(plan, fitting.of_teacher(peer, together=False))),
        **{key: getattr(peer.description, key) for key in keys},
        **_scores(plan, fitting.of_teacher(peer, together=True)) | sample,
    )


def _scores(plan: Plan, outcome: Outcome) -> dict[str, Any]:
    """Returns the entries of `Scores`."""
    by_split, dataset, headline = outcome.predictions, plan.dataset, None
    if by_split:
        provenance = dataset.provenance("test" if dataset.test else "validation")
        headline = measure_headline(by_split, plan.headline_metric, provenance)
    return {"headline": headline} | {name: each.metrics() for name, each in by_split.items()}


def _short(net: str) -> str:
    return re.split("[:/]", net)[-1].partition(".")[0]
