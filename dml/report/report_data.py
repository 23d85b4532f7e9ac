"""Run the models of a finished run again, for what its summary does not hold."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dml import data, logs, teachers
from dml.backend import tf
from dml.config import Teacher
from dml.errors import InputError
from dml.evaluation.classify import Predictions
from dml.models.locate import locate
from dml.runs.folder import RunFolder
from dml.runs.summary import PeerSummary, PipelineSummary, Scores, Summary, TeacherSummary
from dml.serving import latency
from dml.serving.model import Model

logger = logging.getLogger(__name__)


@dataclass
class ReportData:
    run: RunFolder
    summary: Summary
    split: str  # "test", or "validation" where there is none
    models: list[dict[str, Any]] = field(default_factory=list)  # accuracy, size and latency
    images: data.Split | None = None
    answers: dict[str, Predictions] = field(default_factory=dict)  # of each peer
    evaluations: list[dict[str, Any]] = field(default_factory=list)  # from `dml evaluate`
    gaps: list[str] = field(default_factory=list)  # what is left out, and why

    @property
    def best(self) -> str:
        return self.summary.best_peer.name


def gather(run: RunFolder, allow_code: bool) -> ReportData:
    locate(str(run))  # refuses all but a finished run
    summary, config = run.run_summary(), run.config()
    found = ReportData(run, summary, summary.final_split)
    found.gaps += summary.warnings
    try:
        dataset = data.of_run(config, summary.fingerprint)
        if dataset.validation.unseen:
            found.gaps.append(
                "Identities were held out, so accuracy is rank-1 and loss is 1 − mAP."
            )
        else:
            found.images = dataset.splits()[found.split]
    except InputError as error:
        dataset = None
        found.gaps.append(f"Agreement, confusion and mistakes need the run's images. {error}")

    for name in run.evaluations.children():
        try:
            found.evaluations += [run.evaluation(name)] if name.endswith(".json") else []
        except InputError as error:
            found.gaps.append(f"An evaluation is left out. {error}")

    def add(
        entry: PeerSummary | TeacherSummary, role: str, milliseconds: float, scores: Scores
    ) -> None:
        facts = entry.model_dump(include={"net", "parameters"}) | scores.model_dump(
            include={"name"}
        )
        accuracy = scores.splits()[found.split]["accuracy"]
        found.models.append(facts | {"role": role, "accuracy": accuracy, "ms": milliseconds})

    for peer in summary.peers:
        logger.info(f"Measuring {peer.name} of {run.root.name}.")
        model = Model([run.model_file(peer.name)], allow_code)
        add(peer, "peer", milliseconds := model.latency_ms(), peer)
        if twin := peer.baseline:
            add(peer, "alone", milliseconds, twin)
        if found.images:
            found.answers[peer.name] = model.answers(found.images)
    for entry, teacher in zip(summary.teachers, config.teachers, strict=True) if dataset else ():
        try:
            add(entry, "teacher", _latency(teacher, dataset, allow_code), entry)  # type: ignore[arg-type]
        except InputError as error:
            found.gaps.append(f"The teacher {teacher.name} could not be timed. {error}")
    return found


def add_exports(pipeline: RunFolder, runs: list[ReportData]) -> None:
    """List the exports of a pipeline's last pass beside the peers that they were made from."""
    summary = pipeline.summary()
    if not isinstance(summary, PipelineSummary):
        return
    for record in summary.stages:
        if record.kind != "export" or record.folder not in summary.current:
            continue
        result = record.result
        for found in runs:
            peers = [peer for peer in found.summary.peers if peer.name == result["model"]]
            if peers and found.run.root.name == result.get("stage") and found.split in result:
                kind = result["format"] + " int8" * result["int8"]
                facts = {"name": record.name, "net": kind, "parameters": peers[0].parameters}
                scores = {"accuracy": result[found.split]["accuracy"], "ms": result["latency_ms"]}
                found.models.append(facts | scores | {"role": "export"})


def _latency(teacher: Teacher, dataset: data.Dataset, allow_code: bool) -> float:
    with logs.quiet():
        frozen = teachers.load(teacher, dataset, allow_code, needs_classes=False)
    graph = tf.function(lambda image: frozen.infer(image).logits, autograph=False)
    image = np.zeros((1, *dataset.shape), np.uint8)
    return latency.median_ms(lambda: graph(image).numpy())
