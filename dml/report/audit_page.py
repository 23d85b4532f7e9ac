"""Shows an audit: a few lines for the terminal, and the page `audit.html` with the pictures."""

from dml.audit.findings import Audit, AuditedImage
from dml.report import templates

MAX_SHOWN = 400  # pictures in a section; the JSON has all
SIDE = 400  # of a picture, which a click enlarges
MAX_COPIES_SHOWN = 8  # of a group
NONE_FOUND = (
    "That none is likely wrong does not show that all are right. The teachers may not tell these "
    "classes apart, and they miss a mistake that is made consistently."
)


def summary_lines(audit: Audit) -> list[str]:
    """Returns how much of each kind was found."""
    groups = audit.duplicates
    across = sum(len({image.part for image in group} - {"unlabelled"}) > 1 for group in groups)
    at_odds = sum(len({image.label for image in group} - {None}) > 1 for group in groups)
    lines = [
        f"Likely wrong labels: {len(audit.label_issues):,} of {audit.labelled:,}",
        f"Groups of near-duplicates: {len(groups):,}, of which {across:,} cross splits and "
        f"{at_odds:,} differ in their labels",
        f"Outliers: {len(audit.outliers):,}",
    ]
    if audit.unreadable:
        lines.append(f"Unreadable files: {len(audit.unreadable):,}")
    if audit.unlabelled:
        lines.append(f"Worth labelling next: {len(audit.to_label):,} of {audit.unlabelled:,}")
    if not audit.label_issues:
        lines.append(NONE_FOUND)
    return [*lines, "Suggestions are model-labelled, so look before you change a label."]


def render(audit: Audit) -> bytes:
    """Returns the page."""

    def picture(image: AuditedImage) -> str:
        stored, prepared = image.split.stored(image.index), image.split.preprocessing
        return templates.picture(stored, prepared.pixel_range, prepared.background, SIDE)

    return templates.render(
        "audit.html",
        audit=audit,
        lines=summary_lines(audit),
        picture=picture,
        shown=MAX_SHOWN,
        copies_shown=MAX_COPIES_SHOWN,
    )
