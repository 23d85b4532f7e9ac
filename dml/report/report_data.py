"""Gathers what the HTML report shows, from a run's summary and its stored predictions.

Only a run from before those were stored has its models run again.
"""

import logging
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from dml import data, tasks
from dml.errors import InputError
from dml.evaluation import stored_predictions
from dml.evaluation.protocols.base import Result
from dml.evaluation.stored_predictions import SplitPredictions
from dml.inference.locate import locate
from dml.inference.model import Model
from dml.report.tables import format_text
from dml.runs.folder import RunFolder
from dml.runs.storage import StoragePath
from dml.runs.summary import Cost, Delivery, PipelineSummary, Scores, Summary, Timed, score_of

logger = logging.getLogger(__name__)

Role = Literal[
    "model",
    "peer",
    "student",
    "frozen",
    "trained alone",
    "ensemble",
    "teacher",
    "export",
    "delivered file",
]


@dataclass(frozen=True)
class ModelRow:
    """One model in the report's table of accuracy against size and latency.

    Attributes:
        name: The name of the member or teacher, or of the stage that exported it.
        source: Its net and the weights that it started from, or the model that it is.
        timing: Its time for one image, which may be unknown.
        file: Where it is saved, if it is one file.
        made_from: The peer that an export was made from.
    """

    name: str
    role: Role
    source: str
    scores: Scores
    parameters: int
    size_bytes: int | None
    timing: Timed
    file: str | None = None
    made_from: str | None = None

    def score(self, split: str, metric: str) -> float | None:
        """Returns a metric on a split, if that was measured."""
        metrics = self.scores.splits().get(split)
        return score_of(metrics, metric) if metrics else None

    @property
    def is_peer(self) -> bool:
        return self.role in ("model", "peer", "student", "frozen")


@dataclass
class ReportData:
    """All that the report shows of one finished run.

    Attributes:
        name: The end of its folder's path, with as many parts as tell it from the other runs.
        models: Its peers, twins, ensemble, teachers and exports.
        dataset: Its images, if they are all still there.
        predictions: What its members said of the held-out images, by split.
        evaluations: The stored results of `dml evaluate`.
        caveats: What may mislead, and what is left out and why, in sentences.
        delivery: What its pipeline delivered, if this run shows that file among its models.
        delivered_file: Where that file can be read now.
        competed_for_delivery: Whether its pipeline delivered a file, and so has chosen already.
    """

    run: RunFolder
    summary: Summary
    name: str
    models: list[ModelRow] = field(default_factory=list)
    dataset: data.Dataset | None = None
    predictions: dict[str, SplitPredictions] = field(default_factory=dict)
    evaluations: list[Result] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    delivery: Delivery | None = None
    delivered_file: StoragePath | None = None
    competed_for_delivery: bool = False


def gather(run: RunFolder, allow_code: bool) -> ReportData:
    """Reads all that is known of a finished run. What is missing or unreadable adds a caveat."""
    summary = run.run_summary()
    if summary.status != "finished":
        raise InputError(
            f"{run} has no results yet: its status is '{summary.status}'. "
            "The command that started it, with this folder as --out, resumes it."
        )
    report = ReportData(run, summary, run.root.name, caveats=list(summary.warnings))
    task = tasks.named(summary.task)
    if task.USES_EMBEDDINGS:
        report.caveats.append(
            "Identities were held out, so accuracy is rank-1 and loss is 1 − mAP."
        )
    else:
        report.predictions = stored_predictions.read(run, task.PREDICTIONS)
        _add_images(report)
    _add_evaluations(report)
    if not summary.costs or (report.dataset and summary.final_split and not report.predictions):
        _measure_peers(report, allow_code)
    _add_members(report)
    _add_teachers(report)
    return report


def name_apart(reports: list[ReportData]) -> None:
    """Lengthens the names of runs whose folders are called alike, until all of them differ."""
    paths = [PurePosixPath(str(report.run)).parts for report in reports]
    for report, parts in zip(reports, paths, strict=True):
        others = [other for other in paths if other != parts]
        unique = (n for n in range(1, len(parts)) if all(o[-n:] != parts[-n:] for o in others))
        report.name = str(PurePosixPath(*parts[-next(unique, len(parts)) :]))


def add_exports(pipeline: RunFolder, reports: list[ReportData]) -> None:
    """Lists the files that a pipeline's last pass wrote, beside the peers that they were made from.

    `reports` are those of its training stages. The folder of a single run has no exports.
    """
    summary = pipeline.summary()
    if not isinstance(summary, PipelineSummary):
        return
    delivered = [r for r in summary.stages if r.kind == "deliver" and r.folder in summary.current]
    if summary.result and delivered:
        kind = tasks.named(summary.result.task).PREDICTIONS
        by_split = stored_predictions.read(pipeline.stage(delivered[-1].folder), kind)
        add_delivery(pipeline, reports, summary.result, by_split, pipeline.root)
    by_stage = {report.run.root.name: report for report in reports}
    for record in summary.stages:
        export = record.result
        is_current = record.kind == "export" and record.folder in summary.current
        if not is_current or "validation" not in export or export.get("stage") not in by_stage:
            continue
        report = by_stage[export["stage"]]
        if peer := next((p for p in report.summary.peers if p.name == export["model"]), None):
            row = ModelRow(
                name=record.name,
                role="export",
                source=f"{peer.name} as {format_text(export)}",
                scores=Scores(validation=export["validation"], test=export.get("test", {})),
                parameters=peer.parameters,
                size_bytes=export["bytes"],
                timing=Timed.model_validate(export),
                file=str(pipeline.root / record.folder / export["file"]),
                made_from=peer.name,
            )
            report.models.append(row)


def add_delivery(
    pipeline: RunFolder,
    reports: list[ReportData],
    delivery: Delivery,
    by_split: dict[str, SplitPredictions],
    folder: StoragePath,
) -> None:
    """Lists a delivered file with the stage that it was made from, or else with the last stage.

    `by_split` is what the file said of the held-out images, if that was stored. `folder` has it.
    """
    stage, _, peer = delivery.model.partition(":")
    home = next((report for report in reports if report.run.root.name == stage), reports[-1])
    for report in reports:
        report.competed_for_delivery = True
    home.delivery, home.delivered_file = delivery, folder / delivery.file
    row = ModelRow(
        name=delivery.file,
        role="delivered file",
        source=f"{peer or 'the teacher'} as int8",
        scores=delivery,
        parameters=delivery.shipped_parameters,
        size_bytes=delivery.size_bytes,
        timing=Timed(latency_ms=delivery.latency_ms, latency_range_ms=delivery.latency_range_ms),
        file=str(pipeline.root / delivery.file),
        made_from=peer or None,
    )
    home.models.append(row)
    for split, own in home.predictions.items():
        if split in by_split and by_split[split].names == own.names:  # else the images have changed
            by_member = {**own.by_member, **by_split[split].by_member}
            home.predictions[split] = SplitPredictions(own.names, by_member)


def _add_images(report: ReportData) -> None:
    try:
        report.dataset = data.of_run(report.run)
    except InputError as error:
        if report.predictions:
            caveat = f"{error} The figures are for the images as they were."
        else:
            caveat = f"Agreement, confusion and mistakes need the run's images. {error}"
        report.caveats.append(caveat)


def _add_evaluations(report: ReportData) -> None:
    for name in report.run.evaluations.children():
        if not name.endswith(".json"):
            continue
        try:
            report.evaluations.append(report.run.evaluation(name))
        except InputError as error:
            report.caveats.append(f"An evaluation is left out. {error}")


def _measure_peers(report: ReportData, allow_code: bool) -> None:
    """Times each peer and runs it on the held-out images, as training now does at its end."""
    splits = report.dataset.splits() if report.dataset else {}
    splits.pop("train", None)
    by_split: dict[str, dict] = {name: {} for name in splits}
    costs = dict(report.summary.costs)
    for peer in report.summary.peers:
        logger.info(f"Measuring {peer.name} of {report.name}, as its run stored no measurements.")
        model = Model(locate(f"{report.run}:{peer.name}", allow_code), allow_code)
        costs[peer.name] = Cost(**model.latency()._asdict())
        for name, split in splits.items():
            by_split[name][peer.name] = model.predictions(split)
    report.summary = report.summary.model_copy(update={"costs": costs})
    for name, split in splits.items():
        report.predictions[name] = SplitPredictions.of(split, by_split[name])


def _add_members(report: ReportData) -> None:
    """Adds the peers, their twins and their ensemble. A twin has its peer's net and latency."""
    summary, run = report.summary, report.run
    role: Role = (
        "frozen"
        if summary.is_teaching
        else "student"
        if summary.teachers
        else "peer"
        if len(summary.peers) > 1
        else "model"
    )
    rows: dict[str, ModelRow] = {}
    for peer, block in zip(summary.peers, run.config().peers, strict=True):
        for member in [peer, *peer.twins()]:
            file = run.model_file(member.name)
            rows[member.name] = ModelRow(
                name=member.name,
                role=role if member is peer else "trained alone",
                source=f"{peer.net} from {block.init}"
                if block.init not in (None, "random")
                else peer.net,
                scores=member,
                parameters=peer.parameters,
                size_bytes=file.size() or summary.costs.get(member.name, Cost()).size_bytes,
                timing=summary.costs[peer.name],
                file=str(file),
            )
    report.models += rows.values()
    if ensemble := summary.ensemble:
        peers = [rows[peer.name] for peer in summary.peers]
        row = ModelRow(
            name="all",
            role="ensemble",
            source=f"the {len(peers)} peers together",
            scores=ensemble,
            parameters=sum(peer.parameters for peer in peers),
            size_bytes=sum(peer.size_bytes or 0 for peer in peers),
            timing=_in_turn([peer.timing for peer in peers]),
        )
        report.models.append(row)


def _in_turn(peers: list[Timed]) -> Timed:
    """Returns the time of running every peer, as the sum of theirs."""
    lows, highs = zip(*(peer.latency_range_ms or (0, 0) for peer in peers), strict=True)
    median = sum(peer.latency_ms or 0 for peer in peers)
    return Timed(latency_ms=median, latency_range_ms=(sum(lows), sum(highs)))


def _add_teachers(report: ReportData) -> None:
    for teacher, block in zip(report.summary.teachers, report.run.config().teachers, strict=True):
        report.caveats += teacher.sample_note()
        source = block.path if teacher.net in block.path else f"{teacher.net} from {block.path}"
        row = ModelRow(
            name=teacher.name,
            role="teacher",
            source=source,
            scores=teacher,
            parameters=teacher.parameters,
            size_bytes=None,
            timing=report.summary.costs.get(teacher.name, teacher),
        )
        report.models.append(row)
