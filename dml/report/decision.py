"""Which model to ship, and why. Only validation scores decide."""

from collections.abc import Sequence
from dataclasses import dataclass

from dml.report.report_data import ModelRow, ReportData
from dml.report.tables import gain_sentences, percent, selection_metric
from dml.runs.summary import selection_key


@dataclass(frozen=True)
class Decision:
    """The model to ship, the run that it is from, and the sentences that say why."""

    report: ReportData
    model: ModelRow
    sentences: list[str]

    @property
    def exports(self) -> list[ModelRow]:
        return [row for row in self.report.models if row.made_from == self.model.name]


def decide(reports: Sequence[ReportData]) -> Decision:
    """Chooses the best peer of some runs on the same images. A run that taught another is no rival.

    Twins, teachers and the ensemble do not compete, but a sentence says if a twin did better.
    """
    taught_by = [block.path for report in reports for block in report.run.config().teachers]

    def teaches(report: ReportData) -> bool:
        return any(
            f"{path}/".startswith((f"{report.run}/", f"{report.run}:")) for path in taught_by
        )

    rivals = [report for report in reports if not teaches(report)] or list(reports)
    metric = rivals[0].summary.selected_by
    report = max(rivals, key=lambda r: selection_key(r.summary.best_peer.validation, metric))
    peer, count = report.summary.best_peer, sum(len(rival.summary.peers) for rival in rivals)
    key, title = selection_metric(report.summary)
    score = percent(peer.validation[key])
    why = f"It has the best validation {title} of the {count} candidates, {score}"
    if count == 1:
        why = f"It is the only candidate, with a validation {title} of {score}"
    sentences = [f"{why}, on {report.summary.images['validation']:,} images."]
    sentences += gain_sentences(peer)
    for twin in peer.twins():
        if twin.validation[key] > peer.validation[key]:
            sentences.append(
                f"On validation data {twin.name} did better, with {percent(twin.validation[key])}, "
                "so training alone may serve you as well."
            )
    return Decision(report, next(row for row in report.models if row.name == peer.name), sentences)
