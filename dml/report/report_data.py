"""Gathers what the HTML report shows. It runs a run's models again, for what its summary lacks."""

import logging
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from dml import data, logs, teachers
from dml.backend import tf
from dml.config import Teacher
from dml.errors import InputError
from dml.evaluation.classify import Predictions
from dml.evaluation.protocols.base import Result
from dml.report.tables import format_text
from dml.runs.folder import RunFolder
from dml.runs.summary import PeerSummary, PipelineSummary, Summary, TeacherSummary, TwinSummary
from dml.serving import latency
from dml.serving.locate import locate
from dml.serving.model import Model

logger = logging.getLogger(__name__)

Role = Literal["peer", "alone", "teacher", "export"]


@dataclass(frozen=True)
class ModelRow:
    """One model in the report's table of accuracy against size and latency.

    Attributes:
        run: The name of its run's folder.
        name: The name of the peer, twin or teacher, or of the stage that exported it.
        net: The name of its net, or the format of an export.
        role: What it is in the run. A twin's role is `alone`.
        split: The split that `accuracy` is on.
        latency_ms: The median time for one image.
    """

    run: str
    name: str
    net: str
    role: Role
    split: str
    accuracy: float
    parameters: int
    latency_ms: float


@dataclass
class ReportData:
    """All that the report shows of one finished run.

    Attributes:
        models: Its peers, twins, teachers and exports.
        images: The images of the summary's final split, if they are there and of known classes.
        predictions: What each peer says of `images`, by name.
        evaluations: The stored results of `dml evaluate`.
        caveats: What may mislead, and what is left out and why, in sentences.
    """

    run: RunFolder
    summary: Summary
    models: list[ModelRow] = field(default_factory=list)
    images: data.Split | None = None
    predictions: dict[str, Predictions] = field(default_factory=dict)
    evaluations: list[Result] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)


def gather(run: RunFolder, allow_code: bool) -> ReportData:
    """Measures the models of a run.

    Args:
        run: A finished run. Any other is refused.
        allow_code: Whether the Python functions that its models name may be run.

    Returns:
        All that could be found. Missing images or an unreadable evaluation only add a caveat.
    """
    summary = run.run_summary()
    if summary.status != "finished":
        raise InputError(
            f"{run} has no results yet: its status is '{summary.status}'. "
            "The command that started it, with this folder as --out, resumes it."
        )
    report = ReportData(run, summary, caveats=list(summary.warnings))
    dataset = _add_images(report)
    _add_evaluations(report)
    _add_peers(report, allow_code)
    if dataset:
        _add_teachers(report, dataset, allow_code)
    return report


def add_exports(pipeline: RunFolder, reports: list[ReportData]) -> None:
    """Lists the exports of a pipeline's last pass beside the peers that they were made from.

    Args:
        pipeline: A pipeline's folder. That of a single run has no exports.
        reports: Those of its training stages, which get the new rows.
    """
    summary = pipeline.summary()
    if not isinstance(summary, PipelineSummary):
        return
    for record in summary.stages:
        if record.kind != "export" or record.folder not in summary.current:
            continue
        export = record.result
        for report in reports:
            run_name, split = report.run.root.name, report.summary.final_split
            parameters = {peer.name: peer.parameters for peer in report.summary.peers}
            if (
                run_name == export.get("stage")
                and export["model"] in parameters
                and split in export
            ):
                row = ModelRow(
                    run=run_name,
                    name=record.name,
                    net=format_text(export),
                    role="export",
                    split=split,
                    accuracy=export[split]["accuracy"],
                    parameters=parameters[export["model"]],
                    latency_ms=export["latency_ms"],
                )
                report.models.append(row)


def _add_images(report: ReportData) -> data.Dataset | None:
    """Finds the images that the results are on. Returns the data set, if it is still there."""
    try:
        dataset = data.of_run(report.run)
    except InputError as error:
        report.caveats.append(f"Agreement, confusion and mistakes need the run's images. {error}")
        return None
    if dataset.validation.unseen:
        report.caveats.append(
            "Identities were held out, so accuracy is rank-1 and loss is 1 − mAP."
        )
    else:
        report.images = dataset.splits()[report.summary.final_split]
    return dataset


def _add_evaluations(report: ReportData) -> None:
    for name in report.run.evaluations.children():
        if not name.endswith(".json"):
            continue
        try:
            report.evaluations.append(report.run.evaluation(name))
        except InputError as error:
            report.caveats.append(f"An evaluation is left out. {error}")


def _add_peers(report: ReportData, allow_code: bool) -> None:
    """Times each peer and runs it on the images. A twin has its peer's net, and so its latency."""
    for peer in report.summary.peers:
        logger.info(f"Measuring {peer.name} of {report.run.root.name}.")
        model = Model(locate(f"{report.run}:{peer.name}", allow_code), allow_code)
        latency_ms = model.latency_ms()
        _add_row(report, "peer", peer, latency_ms)
        for twin in peer.twins():
            if all(row.name != twin.name for row in report.models):
                _add_row(report, "alone", peer, latency_ms, twin=twin)
        if report.images:
            report.predictions[peer.name] = model.answers(report.images)


def _add_teachers(report: ReportData, dataset: data.Dataset, allow_code: bool) -> None:
    for teacher, block in zip(report.summary.teachers, report.run.config().teachers, strict=True):
        report.caveats += teacher.sample_note()
        if teachers.is_stored(block) and teacher.latency_ms is None:
            report.caveats.append(f"The teacher {block.name} is a table, and has no latency.")
            continue
        try:
            latency_ms = teacher.latency_ms or _teacher_latency_ms(block, dataset, allow_code)
            _add_row(report, "teacher", teacher, latency_ms)
        except InputError as error:
            report.caveats.append(f"The teacher {block.name} could not be timed. {error}")


def _add_row(
    report: ReportData,
    role: Role,
    model: PeerSummary | TeacherSummary,
    latency_ms: float,
    twin: TwinSummary | None = None,
) -> None:
    """Adds the row of `model`, or of its twin, which has a name and scores of its own."""
    split = report.summary.final_split
    row = ModelRow(
        run=report.run.root.name,
        name=(twin or model).name,
        net=model.net,
        role=role,
        split=split,
        accuracy=(twin or model).splits()[split]["accuracy"],
        parameters=model.parameters,
        latency_ms=latency_ms,
    )
    report.models.append(row)


def _teacher_latency_ms(teacher: Teacher, dataset: data.Dataset, allow_code: bool) -> float:
    with logs.quiet():
        model = teachers.load(teacher, dataset, allow_code, needs_classes=False)
    graph = tf.function(lambda image: model.infer(image).logits, autograph=False)
    image = np.zeros((1, *dataset.shape), np.uint8)
    return latency.median_ms(lambda: graph(image).numpy())
