"""Renders the HTML report, one file with its pictures inside, from the template `page.html`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np

from dml.data import Split
from dml.evaluation.classify import Predictions
from dml.report import delivery, evaluations, plots
from dml.report.report_data import ReportData
from dml.report.tables import comparisons, gain_text, percent, same_time_notes, verdict
from dml.runs.summary import Delivery

MAX_CLASSES_IN_A_MATRIX = 20
MAX_LISTED_CLASSES = 15
MAX_MISTAKES = 24


@dataclass(frozen=True)
class Mistake:
    """An image that got the wrong class. `picture` is its thumbnail, and `source` its name."""

    picture: str
    source: str
    label: str
    predicted: str
    confidence: float


@dataclass(frozen=True)
class Confusion:
    """How many images of the class `label` were taken for the class `predicted`."""

    label: str
    predicted: str
    images: int


def render(reports: Sequence[ReportData], delivered: Delivery | None = None) -> str:
    """Returns the page: any delivered model, a comparison of all, and a section for each run."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("dml.report", "."), autoescape=True)
    templates.filters |= {"percent": percent, "gain": gain_text, "verdict": verdict}
    templates.filters |= {"comparisons": comparisons, "same_time_notes": same_time_notes}
    models = [model for report in reports for model in report.models]
    return templates.get_template("page.html").render(
        runs=[_run_section(report) for report in reports],
        delivery=delivered
        and {"rows": delivery.rows(delivered), "text": delivery.sentences(delivered)},
        models=models,
        trade_off=plots.trade_off(models),
        comparable=len({report.summary.fingerprint for report in reports}) == 1,
    )


def _run_section(report: ReportData) -> dict[str, Any]:
    """Returns the template's variables for one run. Some of them need the run's images."""
    section = {
        "report": report,
        "name": report.run.root.name,
        "curves": plots.curves(report),
        "evaluations": evaluations.sections(report.evaluations),
    }
    if not report.images:
        return section
    best, classes = report.predictions[report.summary.best_peer.name], report.summary.classes
    section["mistakes"] = _worst_mistakes(best, report.images, classes)
    section["agreement"] = _agreement(report.predictions)
    return section | _confusions(best, classes)


def _worst_mistakes(predictions: Predictions, images: Split, classes: list[str]) -> list[Mistake]:
    """Returns the misclassified images with the highest loss."""
    wrong = np.flatnonzero(~predictions.correct)
    worst = wrong[np.argsort(-predictions.loss[wrong], kind="stable")[:MAX_MISTAKES]]
    return [
        Mistake(
            picture=plots.thumbnail(images.read(np.array([index]))[0]),
            source=images.name(index),
            label=classes[predictions.labels[index]],
            predicted=classes[predictions.predicted[index]],
            confidence=predictions.confidence[index],
        )
        for index in worst
    ]


def _agreement(by_peer: dict[str, Predictions]) -> dict[str, list[float]]:
    """Returns, for each two peers, the fraction of the images to which they give the same class."""
    return {
        name: [np.mean(predictions.predicted == other.predicted) for other in by_peer.values()]
        for name, predictions in by_peer.items()
    }


def _confusions(predictions: Predictions, classes: list[str]) -> dict[str, Any]:
    """Returns the template's variables for a confusion matrix, or with many classes a digest."""
    counts = Counter(zip(predictions.labels.tolist(), predictions.predicted.tolist(), strict=True))
    if len(classes) <= MAX_CLASSES_IN_A_MATRIX:
        indices = range(len(classes))
        return {"matrix": {classes[i]: [counts[i, j] for j in indices] for i in indices}}
    confusions = [
        Confusion(classes[label], classes[predicted], count)
        for (label, predicted), count in counts.most_common()
        if label != predicted
    ]
    class_rows = [row for row in predictions.per_class(classes) if row["images"]]
    return {
        "confusions": confusions[:MAX_LISTED_CLASSES],
        "weakest": sorted(class_rows, key=lambda row: row["recall"])[:MAX_LISTED_CLASSES],
        "recalls": plots.recalls(np.array([row["recall"] for row in class_rows])),
    }
