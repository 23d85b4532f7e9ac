"""Renders the HTML report on finished runs, from the template `page.html`."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dml import tasks
from dml.errors import InputError
from dml.evaluation.calibration import coverage
from dml.evaluation.classify import ClassPredictions
from dml.report import cohort, delivery, evaluations, model_labels, plots, templates
from dml.report.decision import decide
from dml.report.headline import title_of
from dml.report.report_data import ReportData, name_apart
from dml.report.tables import comparisons, same_time_notes
from dml.runs import licences

MAX_CLASSES_IN_A_MATRIX = 20
MAX_LISTED_CLASSES = 15
MAX_MISTAKES = 24
THRESHOLDS = (0, 0.5, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Mistake:
    """An image that got a wrong answer. `picture` is None if its file is gone."""

    picture: str | None
    source: str
    labels: list[str]
    predicted: dict[str, float]


def render(reports: list[ReportData]) -> bytes:
    """Returns the page: what to ship, a comparison on each data set, and a section for each run."""
    name_apart(reports)
    by_data = defaultdict(list)
    for report in reports:
        by_data[report.summary.fingerprint].append(report)
    groups = [_comparison(group, len(reports) > 1) for group in by_data.values()]
    decisions = [group["decision"] for group in groups]
    shipped = {(str(d.report.run), n) for d in decisions for n in (d.model.made_from, d.model.name)}
    return templates.render(
        "page.html",
        runs=[_run_section(report) for report in reports],
        groups=groups,
        delivery_table=delivery.table,
        next_step=model_labels.next_step,
        picture_of=model_labels.picture_of,
        split_titles=cohort.SPLIT_TITLES,
        is_shipped=lambda report, name: (str(report.run), name) in shipped,
    )


def _comparison(reports: Sequence[ReportData], names_runs: bool) -> dict[str, Any]:
    """Returns the template's variables for runs that have the same images and splits."""
    rows = [(report, model) for report in reports for model in report.models]
    names = [
        f"{model.name} (run {report.name})" if names_runs else model.name for report, model in rows
    ]
    decision = decide(reports)
    metric = decision.report.summary.best_peer.metric
    title = title_of(decision.report.summary, metric)
    charts = plots.trade_off([model for _, model in rows], names, metric, title)
    return {
        "reports": reports,
        "rows": rows,
        "splits": [s for s in cohort.SPLIT_TITLES if any(s in m.scores.splits() for _, m in rows)],
        "charts": charts,
        "decision": decision,
        "metric": metric,
        "title": title,
    }


def _run_section(report: ReportData) -> dict[str, Any]:
    """Returns the template's variables for one run. Some of them need its predictions."""
    summary = report.summary
    section = {
        "report": report,
        "curves": plots.curves(report),
        "evaluations": evaluations.sections(report.evaluations),
        "gains": comparisons(summary),
        "title": title_of(summary, summary.best_peer.metric),
        "task": tasks.named(summary.task),
        "licences": licences.describe(summary.best_peer.licences),
        "same_time_notes": same_time_notes(summary),
        "cohort": cohort.rows(summary) if summary.is_teaching else [],
        "cohort_split": cohort.split_of(summary),
    }
    # The mistakes of a frozen net matter only if it ships, or if it alone could be measured.
    is_aside = summary.is_teaching and summary.final_split == "test" and not report.delivery
    if not report.predictions or (is_aside and report.competed_for_delivery):
        return section
    by_member: Mapping[str, Any] = report.predictions[summary.final_split].by_member
    subject = summary.best_peer.name
    if report.delivery and report.delivery.file in by_member:
        subject = report.delivery.file
    best = by_member[subject]
    section |= {
        "subject": subject,
        "mistakes": _worst_mistakes(report, best),
        "mistake_count": int((~best.correct).sum()),
        "agreement": _agreement({peer.name: by_member[peer.name] for peer in summary.peers}),
    }
    if not isinstance(best, ClassPredictions):  # only one class an image has confusions
        rows = best.per_class(summary.classes)
        rows.sort(key=lambda row: (not row["images"], row["recall"] or 0))
        return section | {"per_class": rows}
    by_split: dict[str, Any] = {
        n: s.by_member[subject] for n, s in report.predictions.items() if subject in s.by_member
    }
    section["coverage"] = [{n: coverage(by_split[n], p) for n in by_split} for p in THRESHOLDS]
    section["coverage_chart"] = plots.accuracy_by_coverage(best, summary.final_split)
    return section | _confusions(best, summary.classes)


def _worst_mistakes(report: ReportData, predictions: ClassPredictions) -> list[Mistake]:
    """Returns the misclassified images with the highest loss."""
    split, classes = report.summary.final_split, report.summary.classes
    images = report.dataset.splits().get(split) if report.dataset else None
    spec = report.run.config().data
    wrong = np.flatnonzero(~predictions.correct)
    mistakes = []
    for index in wrong[np.argsort(-predictions.loss[wrong], kind="stable")[:MAX_MISTAKES]]:
        name, picture = report.predictions[split].names[index], None
        with contextlib.suppress(InputError):
            if images or Path(name).is_file():
                source = images.stored(index) if images else Path(name)
                picture = templates.picture(source, spec.pixel_range, spec.background or "white")
        actual, said = predictions.labels_at(index)
        predicted = {classes[label]: probability for label, probability in said.items()}
        mistakes.append(Mistake(picture, name, [classes[label] for label in actual], predicted))
    return mistakes


def _agreement(by_peer: dict[str, ClassPredictions]) -> dict[str, list[float]]:
    """Returns, for each two peers, the share of the images on which they give the same answer."""
    return {
        name: [_same(predictions.predicted, other.predicted) for other in by_peer.values()]
        for name, predictions in by_peer.items()
    }


def _same(first: np.ndarray, second: np.ndarray) -> float:
    return float((first == second).reshape(len(first), -1).all(axis=1).mean())


def _confusions(predictions: ClassPredictions, classes: list[str]) -> dict[str, Any]:
    """Returns the template's variables for a confusion matrix, or with many classes a digest."""
    counts = Counter(zip(predictions.labels.tolist(), predictions.predicted.tolist(), strict=True))
    if len(classes) <= MAX_CLASSES_IN_A_MATRIX:
        indices = range(len(classes))
        return {"matrix": {classes[i]: [counts[i, j] for j in indices] for i in indices}}
    confusions = [
        (classes[label], classes[predicted], count)
        for (label, predicted), count in counts.most_common()
        if label != predicted
    ]
    class_rows = [row for row in predictions.per_class(classes) if row["images"]]
    return {
        "confusions": confusions[:MAX_LISTED_CLASSES],
        "weakest": sorted(class_rows, key=lambda row: row["recall"])[:MAX_LISTED_CLASSES],
        "recalls": plots.recalls(np.array([row["recall"] for row in class_rows])),
    }
