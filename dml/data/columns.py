"""Finds the columns of a table that hold each image's path, label and split."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dml.data.files import IMAGE_SUFFIXES
from dml.data.split_names import SPLIT_NAMES
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

# The other headings that each column may have, in the form that `normalised` gives.
COLUMN_ALIASES = {
    "path": "filepath file filename image img imagepath imgpath imagefile imagename",
    "label": "labels class classname classid category target identity",
    "split": "set subset partition",
}
ID_HEADINGS = ("imageid", "imgid", "idcode", "imageurl", "url", "id", "name")  # the likeliest first
# What Label Studio and pandas add to a table.
BOOKKEEPING = {"annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement"}
BOOKKEEPING |= {"id", "", "unnamed0", "index"}
FLAGS = {"0": False, "0.0": False, "false": False, "": False, "1": True, "1.0": True, "true": True}

SUFFIX_PATTERN = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
IMAGE_NAME = re.compile(rf"(?:{SUFFIX_PATTERN})\b", re.IGNORECASE)


class NoLabels(InputError):
    """A table lists images and nothing that could be their labels, as a competition's test set."""


class UnclearLabels(InputError):
    """A table has several columns that could be the labels, and none is headed so."""


class Row(NamedTuple):
    """One image of a manifest. `line` counts from 1, and `split` is None without such a column."""

    line: int
    path: str
    label: str
    split: str | None = None


class Manifest(NamedTuple):
    """The rows of a file.

    Attributes:
        is_explicit: Whether its headings mark the labels as such.
        label_heading: The heading of the column that has them, if there is one such column.
    """

    rows: list[Row]
    is_explicit: bool
    label_heading: str = ""


def normalised(cells: Sequence[str]) -> list[str]:
    """Returns the cells in lower case, without spaces and punctuation."""
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def named_columns(cells: Sequence[str]) -> dict[str, list[int]]:
    """Returns the positions of the headings that stand for `path`, `label` and `split`."""
    headings, positions = normalised(cells), {}
    for column, aliases in COLUMN_ALIASES.items():
        accepted = [column] if column in headings else aliases.split()
        positions[column] = [index for index, name in enumerate(headings) if name in accepted]
    return positions


def read_table(headings: Sequence[str], lines: dict[int, list[str]], file: Path) -> Manifest:
    """Picks each image's path, label and split out of a table.

    Args:
        headings: The heading of each column.
        lines: The cells of each row, by the number of its line.
        file: The table's file, for messages.

    Raises:
        InputError: It is unclear which columns are meant, or an image has several labels.
    """
    names, columns = normalised(headings), named_columns(headings)
    cells = [[row[index] for row in lines.values()] for index in range(len(headings))]
    for column, positions in columns.items():
        if len(positions) > 1:
            raise InputError(
                f"{file} has several {column} columns: "
                f"{format_list([names[index] for index in positions])}. "
                f"Name only the right one '{column}'."
            )
    path = next(iter(columns["path"] or _path_candidates(names, cells)), None)
    if path is None:
        raise InputError(f"{file} has no path column. Head the one with the images 'path'.")
    others = [i for i in range(len(names)) if i not in [path, *columns["split"]]]
    split_like = [i for i in others if lines and all(c.lower() in SPLIT_NAMES for c in cells[i])]
    if split_like and not columns["split"]:
        logger.info(
            f"The column {headings[split_like[0]]!r} of {file} names splits, but is ignored "
            "unless headed 'split'."
        )
    if others != [1] or split_like:  # in a list of identities, `image,id` is the path and the label
        others = [i for i in others if names[i] not in BOOKKEEPING and i not in split_like]
    flags = [i for i in others if all(cell.lower() in FLAGS for cell in cells[i]) and any(cells[i])]
    is_explicit, from_label_studio = True, "annotationid" in names or "choice" in names
    labels: Sequence[str | None]
    if label := columns["label"] or [i for i in others if names[i] in ("choice", "choices")]:
        labels = cells[label[0]]
    elif len(flags) > 1:
        classes = {index: headings[index].strip() for index in flags}
        labels = [_hot_class(row, classes, f"Line {n} of {file}") for n, row in lines.items()]
    elif len(others) == 1:
        logger.info(f"Taking the column {headings[others[0]]!r} of {file} for the labels.")
        labels, is_explicit = cells[others[0]], from_label_studio
    else:
        choices = format_list([repr(headings[index]) for index in others], 10)
        raise (UnclearLabels if others else NoLabels)(
            f"{file} has no label column. Head the one with the classes 'label'"
            + (f". It has {choices}." if others else ".")
        )
    if from_label_studio:
        labels = [label or None for label in labels]
    splits = cells[columns["split"][0]] if columns["split"] else [None] * len(lines)
    rows = [
        Row(line, image, label, split)
        for line, image, label, split in zip(lines, cells[path], labels, splits, strict=True)
        if label is not None
    ]
    if unlabelled := len(lines) - len(rows):
        logger.info(f"Leaving out {unlabelled:,} images that {file} marks as not labelled.")
    for row in rows:
        if any("\n" in (value or "") for value in row[1:]):
            raise InputError(
                f"Line {row.line} of {file}: a cell has a line break in it, or a quote above is "
                "not closed. Check the quotes."
            )
        if row.label.startswith('{"choices"'):
            raise several_labels_error(f"Line {row.line} of {file}", [row.label])
    return Manifest(
        rows, is_explicit, names[(label or others)[0]] if label or not flags[1:] else ""
    )


def several_labels_error(where: str, labels: Sequence[str]) -> InputError:
    """Returns the error to raise for an image that has more than one label."""
    return InputError(
        f"{where} has several labels: {format_list(labels)}. An image has exactly one class, so "
        "keep one, or give the combination a name of its own."
    )


def _path_candidates(names: list[str], cells: list[list[str]]) -> list[int]:
    """Returns the columns of image files' names, or else those of ids."""
    files = [i for i, column in enumerate(cells) if column and IMAGE_NAME.search(column[0])]
    ids = [names.index(heading) for heading in ID_HEADINGS if heading in names]
    return files or ids or [index for index, name in enumerate(names[:1]) if name.endswith("id")]


def _hot_class(row: list[str], classes: dict[int, str], where: str) -> str | None:
    """Returns the heading of the one-hot column that is set. Roboflow's `Unlabeled` is None."""
    hot = [name for index, name in classes.items() if FLAGS[row[index].lower()]]
    if len(hot) > 1:
        raise several_labels_error(where, hot)
    return None if hot == ["Unlabeled"] else "".join(hot)
