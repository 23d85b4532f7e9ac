"""What came of the names of the classes, in the words that the terminal and the HTML page share."""

import contextlib
import shlex
from pathlib import Path

from dml.errors import InputError, format_list
from dml.report import templates
from dml.report.numbers import percent
from dml.runs.summary import Delivery

# Names that were 95% right on flowers were over this. Those of groceries had 70%, and those of
# handwritten alphabets, which were mostly wrong, 62%.
MIN_AGREEMENT = 0.8
MAX_LISTED = 10


def sentences(delivery: Delivery) -> list[str]:
    """Returns what the unlabelled images were taken for, and how far the teachers agree on it."""
    if not (labels := delivery.model_labels):
        return []
    largest = sorted(labels.classes, key=lambda each: -each.images)
    counts = format_list([f"{each.name} ({each.images:,})" for each in largest], MAX_LISTED)
    lines = [
        f"The teachers took {labels.images:,} images for {counts}.",
        f"{labels.file} lists them as model-labelled, and the report shows some of each class.",
    ]
    if (agreement := _agreement(delivery)) is not None:
        lines.append(
            f"The names and the teachers that see only images agree on {percent(agreement)} of "
            "the images. That is no accuracy, since both can be wrong."
        )
    return lines


def warnings(delivery: Delivery) -> list[str]:
    """Returns the signs that names have failed, where there were no labels to overrule them."""
    if not (labels := delivery.model_labels) or labels.had_labels:
        return []
    found = []
    if (agreement := _agreement(delivery)) is not None and agreement < MIN_AGREEMENT:
        found.append(
            "The names do not follow what the images look like, so many labels are probably "
            "wrong. Names fail on a specialist's classes."
        )
    least = labels.images / len(labels.classes) / 20
    if rare := [each.name for each in labels.classes if each.images <= least]:
        found.append(f"Hardly any image was taken for {format_list(rare, MAX_LISTED)}.")
    return found


def next_step(delivery: Delivery) -> str:
    """Returns what to do about a model that has never been measured, or else nothing."""
    if not (labels := delivery.model_labels) or delivery.headline:
        return ""
    return (
        "Next, see whether the report's pictures fit their classes. Then label a few images, which "
        f"measures the model and improves it: dml label {shlex.quote(labels.source)}"
    )


def picture_of(path: str) -> str | None:
    """Returns an image file as a data URI, unless it is gone."""
    with contextlib.suppress(InputError, OSError):
        return templates.picture(Path(path), None)
    return None


def _agreement(delivery: Delivery) -> float | None:
    return next((each.agreement for each in delivery.cohort if each.reads_names), None)
