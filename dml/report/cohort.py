"""What a cohort of teachers found, in the words that the terminal and the HTML page share."""

from collections.abc import Sequence
from typing import NamedTuple

from dml.report.numbers import percent
from dml.runs.headline import CROSS_VALIDATION
from dml.runs.summary import Scores, Summary, TeacherSummary, score_of

SPLIT_TITLES = {"validation": "validation", CROSS_VALIDATION: "cross-validation", "test": "test"}


class Row(NamedTuple):
    """One head in the table of a cohort, with every cell as text."""

    name: str
    weight: str
    images: str
    alone: str
    together: str


def split_of(summary: Summary) -> str:
    """Returns the split on which the heads of a `teach` stage are compared, or "" without any."""
    measured = summary.best_peer.splits()
    return next((name for name in ("test", CROSS_VALIDATION, "validation") if name in measured), "")


def rows(summary: Summary) -> list[Row]:
    """Returns each teacher of a `teach` stage, then all of them, and then the frozen student."""
    split, student = split_of(summary), summary.best_peer

    def cells(model: Scores, alone: Scores | None) -> list[str]:
        by_kind = (each.splits().get(split) if each else None for each in (alone, model))
        return [
            percent(score_of(metrics, student.metric)) if metrics else "" for metrics in by_kind
        ]

    table = [
        Row(
            short_name(each),
            f"{each.weight:.0%}",
            f"{each.images_seen:,}",
            *cells(each, each.alone),
        )
        for each in summary.teachers
    ]
    if summary.cohort and len(table) > 1:
        table.append(Row("all teachers", "", "", *cells(summary.cohort, summary.cohort.alone)))
    return [*table, Row(f"{student.net}, frozen", "", "", *cells(student, student.alone))]


def progress_lines(summary: Summary) -> list[str]:
    """Returns what to say when a `teach` stage ends. Its test figures wait for the results."""
    lines = [f"The teachers' weights are {weights_text(summary.teachers)}."] * (
        len(summary.teachers) > 1
    )
    student, cohort = summary.best_peer, summary.cohort
    if student.cross_validation:
        models = {"the teachers have": cohort, f"the frozen {student.net} has": student}
        scores = (
            f"{subject} {percent(score_of(model.cross_validation, summary.selected_by))}"
            for subject, model in models.items()
            if model
        )
        lines.append(f"In cross-validation {', and '.join(scores)}.")
    return lines


def weights_text(teachers: Sequence[TeacherSummary]) -> str:
    """Returns how much each teacher of a cohort counts."""
    return ", ".join(f"{each.weight:.0%} for {short_name(each)}" for each in teachers)


def short_name(teacher: TeacherSummary) -> str:
    """Returns a teacher's net without its owner on the hub."""
    return teacher.net.rpartition("/")[2]
