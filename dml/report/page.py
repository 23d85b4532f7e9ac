"""Lay the findings out."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np

from dml.evaluation.classify import Predictions
from dml.report import evaluations, plots
from dml.report.report_data import ReportData
from dml.report.tables import gain_text, verdict

MAX_CLASSES_IN_A_MATRIX = 20
LISTED = 15
MISTAKES = 24


def render(runs: Sequence[ReportData]) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("dml.report", "."), autoescape=True)
    pages.filters |= {"percent": "{:.1%}".format, "gain": gain_text, "verdict": verdict}
    models = [m | {"run": f.run.root.name, "split": f.split} for f in runs for m in f.models]
    return pages.get_template("page.html").render(
        runs=[_section(found) for found in runs],
        models=models,
        trade_off=plots.trade_off(models),
        comparable=len({found.summary.fingerprint for found in runs}) == 1,
    )


def _section(found: ReportData) -> dict[str, Any]:
    section = {"found": found, "name": found.run.root.name, "curves": plots.curves(found)}
    section["evaluations"] = evaluations.sections(found.evaluations)
    if not found.images:
        return section
    answers, classes = found.answers[found.best], found.summary.classes
    wrong = np.flatnonzero(~answers.correct)
    worst = wrong[np.argsort(-answers.loss[wrong], kind="stable")[:MISTAKES]]
    section["mistakes"] = [
        {
            "picture": plots.thumbnail(found.images.read(np.array([index]))[0]),
            "source": found.images.name(index),
            "label": classes[answers.labels[index]],
            "said": classes[answers.predicted[index]],
            "confidence": answers.confidence[index],
        }
        for index in worst
    ]
    section["agreement"] = {
        name: [np.mean(own.predicted == other.predicted) for other in found.answers.values()]
        for name, own in found.answers.items()
    }
    return section | _confusion(answers, classes)


def _confusion(answers: Predictions, classes: list[str]) -> dict[str, Any]:
    pairs = Counter(zip(answers.labels.tolist(), answers.predicted.tolist(), strict=True))
    if len(classes) <= MAX_CLASSES_IN_A_MATRIX:
        every = range(len(classes))
        return {"matrix": {classes[i]: [pairs[i, j] for j in every] for i in every}}
    present = [row for row in answers.per_class(classes) if row["images"]]
    confused = [(classes[i], classes[j], n) for (i, j), n in pairs.most_common() if i != j]
    return {
        "confused": confused[:LISTED],
        "weakest": sorted(present, key=lambda row: row["recall"])[:LISTED],
        "recalls": plots.recalls(np.array([row["recall"] for row in present])),
    }
