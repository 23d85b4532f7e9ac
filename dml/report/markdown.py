"""The results of a run or a pipeline in Markdown, for the description of its MLflow run."""

import re
from collections.abc import Sequence

from dml.config.quantities import size_text
from dml.report import cohort, delivery, headline
from dml.report.numbers import gain_text, percent, verdict
from dml.report.tables import choice_sentences
from dml.runs.summary import Cost, Delivery, PeerSummary, Scores, Summary

MAX_ROWS = 25  # MLflow takes 5,000 characters


def of_run(summary: Summary, shipped_as: str | None) -> str:
    """Returns the best peer's headline, and a table of all models with each peer's gain.

    `shipped_as` names that peer as the model to ship. A stage has none: its pipeline decides.
    """
    best, key = summary.best_peer, summary.selected_by
    if summary.is_teaching:
        table = _table(cohort.Row._fields, cohort.rows(summary))
        return f"{_text(' '.join(headline.of_run(summary)))}\n\n{table}"
    title = headline.title_of(summary, key)
    models: list[tuple[str, Scores]] = [(f"{best.name} ({'ship' if shipped_as else 'best'})", best)]
    models += [(member.name, member) for member in summary.members if member is not best]
    if summary.ensemble:
        models.append(("all (ensemble)", summary.ensemble))
    models += [(f"{teacher.name} (teacher)", teacher) for teacher in summary.teachers]
    rows = []
    for name, model in models[:MAX_ROWS]:
        scores = [percent(s[key]) if key in s else "" for s in (model.validation, model.test)]
        size = summary.costs.get(getattr(model, "name", ""), Cost()).size_bytes
        twin = model.baseline if isinstance(model, PeerSummary) else None
        gain = [gain_text(twin), verdict(twin)] if twin else ["", ""]
        rows.append([name, *scores, size_text(size) if size else "", *gain])
    titles = ["model", f"validation {title}", f"test {title}", "file", "gain (95%)", "verdict"]
    chosen = [f"It was chosen by its validation {title}."] if best.validation else []
    why = " ".join(chosen + choice_sentences(summary, is_stage=not shipped_as))
    choice = f"Ship {shipped_as}" if shipped_as else f"This stage's best peer is {best.name}"
    lead = _text(" ".join(headline.of_run(summary)))
    return f"**{_text(choice)}**. {lead}\n\n{_text(why)}\n\n{_table(titles, rows)}"


def of_delivery(delivered: Delivery) -> str:
    """Returns what a `deliver` stage shipped, and the models that competed."""
    table = _table(*delivery.table(delivered))
    text = _text(" ".join(delivery.sentences(delivered)))
    lead = _text(" ".join(headline.of_delivery(delivered)))
    return f"**Ship {_text(delivered.file)}**. {lead}\n\n{table}\n\n{text}"


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [list(titles), ["---"] * len(titles), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    """Writes each character that Markdown or HTML would act on as a character reference."""
    return re.sub(r"[\\`*_\[\]<>&|~\n\r]", lambda match: f"&#{ord(match[0])};", text)
