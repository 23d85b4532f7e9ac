"""Renders the HTML report on finished runs, from the template `page.html`."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from dml import tasks
from dml.errors import InputError
from dml.evaluation.calibration import coverage
from dml.evaluation.classify import ClassPredictions
from dml.inference.explanation import Explainer
from dml.inference.model import Model
from dml.report import cohort, delivery, evaluations, model_labels, plots, templates
from dml.report.decision import decide
from dml.report.headline import title_of
from dml.report.report_data import ModelRow, ReportData, name_apart
from dml.report.tables import comparisons, same_time_notes
from dml.runs import licences
from dml.runs.storage import storage_path

MAX_CLASSES_IN_A_MATRIX = 20
MAX_LISTED_CONFUSIONS = 10
MAX_MISTAKES = 24
THRESHOLDS = (0, 0.5, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Mistake:
    """An image that got a wrong answer. `picture` is None if its file is gone.

    `map` shows where the model looked, if its head allows that.
    """

    picture: str | None
    map: str | None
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
    caveats = Counter(caveat for report in reports for caveat in dict.fromkeys(report.caveats))
    is_one_pipeline = len({_title([report]) for report in reports}) == 1
    least = 2 if is_one_pipeline else len(reports)  # runs that share a caveat, to give it once
    return templates.render(
        "page.html",
        title=_title(reports),
        runs=list(map(_run_section, sorted(reports, key=lambda report: not report.delivery))),
        shared_caveats=[caveat for caveat, count in caveats.items() if count >= least],
        decided=[each.removeprefix("Warning: ") for d in decisions for each in d.sentences],
        groups=groups,
        delivery_table=delivery.table,
        next_step=model_labels.next_step,
        picture_of=model_labels.picture_of,
        split_titles=cohort.SPLIT_TITLES,
        is_shipped=lambda report, name: (str(report.run), name) in shipped,
    )


def _title(reports: Sequence[ReportData]) -> str:
    """A pipeline that delivered goes by its own name, since all have the same stages."""
    pipelines = (PurePosixPath(str(report.run)).parent.name for report in reports)
    names = (
        p if r.competed_for_delivery else r.name for r, p in zip(reports, pipelines, strict=True)
    )
    return ", ".join(dict.fromkeys(names))


def _comparison(reports: Sequence[ReportData], names_runs: bool) -> dict[str, Any]:
    """Returns the template's variables for runs that have the same images and splits."""
    rows = [(report, model) for report in reports for model in report.models]
    rows.sort(key=lambda row: (row[1].role != "delivered file", not row[0].delivery))
    delivered = sum(model.role == "delivered file" for _, model in rows)

    def name_of(report: ReportData, model: ModelRow) -> str:
        if model.role == "delivered file":
            return f"{_title([report])}/{model.name}" if delivered > 1 else model.name
        return f"{report.name}:{model.name}" if names_runs else model.name

    names = [name_of(*row) for row in rows]
    decision = decide(reports)
    metric = decision.report.summary.best_peer.metric
    title = title_of(decision.report.summary, metric)
    charts = plots.trade_off([model for _, model in rows], names, metric, title)
    return {
        "reports": reports,
        "rows": rows,
        "names": names,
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
        "is_folded": _is_folded(report),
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
        "mistakes": _worst_mistakes(report, best, subject),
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


def _is_folded(report: ReportData) -> bool:
    """A stage that did not ship is, unless it alone could be measured."""
    is_measured_alone = report.summary.final_split == "cross_validation"
    return report.competed_for_delivery and not (report.delivery or is_measured_alone)


def _worst_mistakes(report: ReportData, predictions: ClassPredictions, name: str) -> list[Mistake]:
    """Returns the misclassified images with the highest loss."""
    split, classes = report.summary.final_split, report.summary.classes
    images = report.dataset.splits().get(split) if report.dataset else None
    spec = report.run.config().data
    wrong = np.flatnonzero(~predictions.correct)
    mistakes, explainer = [], len(wrong) and not _is_folded(report) and _explainer(report, name)
    for index in wrong[np.argsort(-predictions.loss[wrong], kind="stable")[:MAX_MISTAKES]]:
        path, picture, looked = report.predictions[split].names[index], None, None
        actual, said = predictions.labels_at(index)
        with contextlib.suppress(InputError):
            if images or Path(path).is_file():
                source = images.stored(index) if images else Path(path)
                picture = templates.picture(source, spec.pixel_range, spec.background or "white")
                if explainer and said:
                    label = max(said, key=lambda each: (each not in actual, said[each]))
                    drawn = explainer.picture(source, label, templates.PICTURE_SIDE)
                    looked = templates.as_data_uri(drawn, "jpeg")
        predicted = {classes[label]: probability for label, probability in said.items()}
        labels = [classes[label] for label in actual]
        mistakes.append(Mistake(picture, looked, path, labels, predicted))
    return mistakes


def _explainer(report: ReportData, name: str) -> Explainer | None:
    """Opens a model of the run, unless its file is gone, needs code or allows no map."""
    with contextlib.suppress(Exception):  # no map is worth a delivery that fails
        row = next(row for row in report.models if row.name == name)
        return Explainer(Model([report.delivered_file or storage_path(str(row.file))]))
    return None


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
    errors = defaultdict(list)
    for label, predicted, count in confusions:
        errors[label].append((predicted, count))
    every = [row | {"errors": errors[row["class"]]} for row in predictions.per_class(classes)]
    every.sort(key=lambda row: (not row["images"], row["recall"] or 0))
    class_rows = [row for row in every if row["images"]]
    return {
        "confusions": confusions[:MAX_LISTED_CONFUSIONS],
        "every_class": every,
        "recalls": plots.recalls(np.array([row["recall"] for row in class_rows])),
    }
