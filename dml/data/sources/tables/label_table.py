"""The table of labels that dml itself writes, whose column `labelled_by` says who gave each.

This is format 1, which its headings and the values of that column identify. A label cell has one
class, or a JSON list of any number. A blank one marks an image that has not been labelled.
"""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dml.data.sources import label_lists
from dml.data.sources.labels import MAX_NAME_LENGTH, SPREADSHEET_ERRORS, clean_label
from dml.errors import InputError
from dml.system import spreadsheet

HEADINGS = ("path", "label", "split", "labelled_by")
MARK = "labelledby"  # that last heading, without case and punctuation
PERSON, SOURCE, MODEL, SKIPPED = "person", "source", "model", "skipped"

_UNFIT = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029\ud800-\udfff]")


@dataclass(frozen=True)
class Entry:
    """What the table says of one image.

    Attributes:
        labels: Its classes, or None if it has not been labelled.
        by: `person` for an answer in `dml label`, `source` for a label that the data came with,
            `model`, `skipped`, or nothing.
        others: Its cells in any further columns, by their headings.
    """

    labels: tuple[str, ...] | None = None
    split: str = "train"
    by: str = ""
    others: Mapping[str, str] = field(default_factory=dict)


def is_own(by_cells: Sequence[str]) -> bool:
    """Returns whether a column `labelled_by` is dml's. Any other word in it stands for a person."""
    words = {cell.lower() for cell in by_cells if cell}
    return not words or not words.isdisjoint((PERSON, SOURCE, MODEL, SKIPPED))


def labels_in_cell(cell: str) -> tuple[str, ...] | None:
    """Returns the classes in a label cell, or None if it is blank."""
    if (listed := label_lists.listed_in(cell)) is not None:
        return tuple(filter(None, map(clean_label, listed)))
    return (clean_label(spreadsheet.name_in(cell)),) if cell else None


def is_list(cell: str) -> bool:
    """Returns whether a label cell is of multi-label data, and no class that looks like a list."""
    return label_lists.listed_in(cell) is not None and not cell.startswith('["[')


def to_csv(entries: Mapping[str, Entry], as_lists: bool = False) -> bytes:
    """Returns the file, given each image's entry by its path as it is to be written."""
    others = list(dict.fromkeys(heading for each in entries.values() for heading in each.others))
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow([*HEADINGS, *others])
    for path, entry in entries.items():
        label = ""
        if entry.labels is not None:
            listed = json.dumps(entry.labels, ensure_ascii=False)
            is_plain = not as_lists and label_lists.listed_in(entry.labels[0]) is None
            label = spreadsheet.as_text(entry.labels[0]) if is_plain else listed
        plain_path = path if path[0].isalnum() or path[0] in "./" else f"./{path}"
        cells = (entry.others.get(heading, "") for heading in others)
        writer.writerow([plain_path, label, entry.split, entry.by, *cells])
    return text.getvalue().encode()


def can_list(path: str) -> bool:
    """Returns whether a path would be read back as it was written."""
    return not (_UNFIT.search(path) or "\\" in path or path != path.rstrip())


def class_name(typed: str) -> str:
    """Returns a name as it would be read back, or refuses one that would not be."""
    name = clean_label(" ".join(typed.split()))
    if not name or len(name) > MAX_NAME_LENGTH:
        raise InputError(f"A class needs a name of 1 to {MAX_NAME_LENGTH} characters.")
    if _UNFIT.search(name) or name in SPREADSHEET_ERRORS or label_lists.listed_in(name) is not None:
        raise InputError(f"{name!r} cannot name a class, since a table would not keep it as it is.")
    return name
