"""Which model to ship, and why. Only validation scores decide."""

from collections.abc import Sequence
from dataclasses import dataclass

from dml.report import delivery, headline
from dml.report.numbers import percent
from dml.report.report_data import ModelRow, ReportData
from dml.report.tables import choice_sentences
from dml.runs.candidates import competing
from dml.runs.headline import ACCURACY
from dml.runs.summary import selection_key


@dataclass(frozen=True)
class Decision:
    """The model to ship, the run that it is from, and the sentences that say why."""

    report: ReportData
    model: ModelRow
    sentences: list[str]

    @property
    def headline(self) -> list[str]:
        """The model's figure on the test images, and then what qualifies it."""
        if self.report.delivery and not self.model.is_peer:
            return headline.of_delivery(self.report.delivery)
        return headline.of_run(self.report.summary, peer=self.model.name)

    @property
    def exports(self) -> list[ModelRow]:
        return [row for row in self.report.models if row.made_from == self.model.name]


def decide(reports: Sequence[ReportData]) -> Decision:
    """Chooses the best model of some runs on the same images.

    A pipeline that delivered a file competes with that file, and any other run with its peers.
    Twins, teachers and the ensemble do not compete, but a sentence says if a twin did better.
    """
    runs = competing([report.run for report in reports])
    candidates = [
        (report, row)
        for report in reports
        for row in report.models
        if row.role == "delivered file"
        or (row.is_peer and report.run in runs and not report.competed_for_delivery)
    ] or [(report, row) for report in reports for row in report.models if row.is_peer]
    summaries = [report.summary for report, _ in candidates]
    # If any run has let the rare classes count, a run that did not must not win by ignoring them.
    summary = next((each for each in summaries if each.selected_by != ACCURACY), summaries[0])
    has_it = all(summary.selected_by in row.scores.validation for _, row in candidates)
    key = summary.selected_by if has_it else ACCURACY  # which is all that release 1 measured
    title = headline.title_of(summary, key)
    report, model = max(candidates, key=lambda pair: selection_key(pair[1].scores.validation, key))
    if report.delivery and not model.is_peer:
        return Decision(report, model, delivery.sentences(report.delivery))
    if not model.scores.validation:
        return Decision(report, model, ["There were no validation images to choose by."])
    score, count = model.scores.validation[key], len(candidates)
    why = f"It has the best validation {title} of the {count} candidates, {percent(score)}"
    if count == 1:
        why = f"It is the only candidate, with a validation {title} of {percent(score)}"
    sentences = [f"{why}, on {report.summary.images['validation']:,} images."]
    if sum(row.scores.validation[key] == score for _, row in candidates) > 1:
        sentences.append("That is a tie, which its lower validation loss decided.")
    return Decision(
        report, model, sentences + choice_sentences(report.summary, report.run.is_stage())
    )
