"""Reads which images belong together, as a patient's do, from the group columns of a table."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from dml.data.groups import NONE, linkage
from dml.data.sources.labels import SPREADSHEET_ERRORS, clean_label
from dml.data.subset import Subset, Subsets
from dml.data.versions.rules import Rules
from dml.errors import InputError, format_list
from dml.system import logs

logger = logging.getLogger(__name__)

# What images may have in common, roughly from the widest to the narrowest.
KINDS = "group patient subject participant lesion video clip recording session".split()  # noqa: SIM905
# Alone, these could as well head the classes, so they count only in a form such as `case_id`.
KINDS_WITH_ID = (  # noqa: SIM905
    "person user donor animal case study exam visit encounter series specimen slide "
    "scene sequence seq track tracklet burst"
).split()
_ID = "id|ids|uid|uuid|instanceuid"
_USUAL_HEADING = re.compile(
    rf"(?:id|source)?({'|'.join(KINDS)})"
    rf"(?:s|{_ID}|no|nr|num|number|name|code|key|idx|index|file|filename|path)?"
    rf"|({'|'.join(KINDS_WITH_ID)})(?:{_ID})"
)
# What people and their tools write where they do not know the group.
_UNKNOWN = {"", "-", "?", "-1", "na", "n/a", "<na>", "nan", "none", "null", "unknown"}
_UNKNOWN |= {error.casefold() for error in SPREADSHEET_ERRORS}

Cells = tuple[tuple[str, str], ...]  # an image's heading and cell, for each group column


def is_named(rules: Rules) -> bool:
    """Returns whether the user has named a group column, which the source must then have."""
    return bool(rules.group) and str(rules.group).lower() != NONE


def is_usual(heading: str) -> bool:
    """Returns whether a heading is like `patient`, `Video ID` or `case_id`."""
    return bool(_USUAL_HEADING.fullmatch(_plain(heading)))


def is_wanted(heading: str, rules: Rules) -> bool:
    """Returns whether the column with this heading is to be read for groups."""
    if is_named(rules):
        return _plain(heading) == _plain(str(rules.group))
    return not rules.group and is_usual(heading)


class GroupCells:
    """Collects the cells that a source's images have in its group columns.

    Attributes:
        cells: The cells of each image that has any, by its split and its name in its reader.
        headings: All the columns of the source, for the message if a named one is missing.
    """

    def __init__(self, rules: Rules, headings: Sequence[str] = ()) -> None:
        self.rules, self.headings = rules, list(headings)
        self.cells: dict[tuple[str, str], Cells] = {}

    def add(self, split: str, name: str, cells: Cells) -> None:
        """Adds to the cells of an image, which may be on several rows."""
        if cells:
            self.cells[split, name] = self.cells.get((split, name), ()) + cells

    def missing_error(self, source: object) -> InputError:
        """Returns the error to raise if a source lacks the group column that the user has named."""
        cure = "It has no table. List its images in a CSV file with that column."
        if columns := [repr(heading) for heading in dict.fromkeys(self.headings)]:
            cure = f"Name one of {format_list(columns, 30)}."
        return InputError(
            f"{source} has no column {self.rules.group!r} to group the images by. {cure}"
        )

    def applied_to(self, subsets: Subsets, source: object) -> Subsets:
        """Returns the subsets with their `group_names`, if the source has a group column.

        Images that share a value in any of the columns get one name, whichever splits they are in.
        """
        images = [
            self.cells.get((split, subset.reader.name(row)), ())
            for split, subset in (subsets.items() if self.cells else ())
            for row in subset.rows.tolist()
        ]
        labels = [label for subset in subsets.values() for label in subset.names.tolist()]
        if (names := _group_names(images, labels, source)) is not None:
            parts = np.split(names, np.cumsum(list(map(len, subsets.values())))[:-1])
            pairs = zip(subsets.items(), parts, strict=True)
            return {split: replace(subset, group_names=part) for (split, subset), part in pairs}
        if not is_named(self.rules):
            return subsets
        if any(images):
            raise InputError(f"The column {self.rules.group!r} of {source} is empty. Fill it in.")
        raise self.missing_error(source)

    def with_unlabelled(
        self, images: Subset, cells: Iterable[tuple[str, Cells]], labelled: Subsets, source: object
    ) -> Subset:
        """Gives unlabelled images their groups, so that a held-out patient's can be left out."""
        if not self.cells:
            return images
        for name, own in cells:
            self.add("unlabelled", name, own)
        with logs.quiet():
            return self.applied_to(labelled | {"unlabelled": images}, source)["unlabelled"]


def _group_names(images: list[Cells], labels: list[str], source: object) -> np.ndarray | None:
    """Returns the name of each image's group, str [n], or None if no cell has a value."""
    columns, headings_of = _values_by_kind(images)
    if not columns:
        return None

    def leave_out(kind: str, reason: str) -> None:
        heading = headings_of[kind][0]
        logger.info(f"The column {heading!r} of {source} is not used for groups, since {reason}.")

    coarse = [kind for kind, pairs in columns.items() if _is_coarse(pairs, labels)]
    for kind in coarse if len(coarse) < len(columns) else []:
        del columns[kind]
        leave_out(kind, "it only repeats the classes or has one value for most images")
    first, *others = columns
    links, taken = columns[first], list(headings_of[first])
    names = _joined(links, len(images))
    for kind in others:
        more = [(image, f"{kind} {value}") for image, value in columns[kind]]
        joined = _joined(links + more, len(images))
        # Sessions that count 1, 2, 3 for each patient would make one group of all patients.
        if _largest(joined) > max(len(images) / 2, _largest(names)):
            leave_out(kind, f"with {taken[0]!r} it would put most images in one")
        else:
            links, names, taken = links + more, joined, taken + headings_of[kind]
    blank = int(np.sum(names == ""))
    logger.info(
        f"Taking the column{'s' * (len(taken) > 1)} {format_list(list(map(repr, taken)), 10)} of "
        f"{source} to tell which images belong together: {len(set(names) - {''}):,} groups"
        + (f", and {blank:,} images are in none." if blank else ".")
    )
    return names


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).casefold())


def _kind(heading: str) -> str:
    """Returns what a column is about, so that one file's `Patient` is another's `patient_id`."""
    match = _USUAL_HEADING.fullmatch(_plain(heading))
    return match[1] or match[2] if match else _plain(heading)


def _value(cell: str) -> str:
    """Returns one spelling for `P01 ` and `p01`, and for `7`, `7.0` and `007`, or "" for none."""
    value = clean_label(" ".join(unicodedata.normalize("NFKC", cell).casefold().split()))
    if value.isdecimal():
        return value.lstrip("0") or "0"
    return "" if value in _UNKNOWN else value


def _values_by_kind(
    images: Sequence[Cells],
) -> tuple[dict[str, list[tuple[int, str]]], dict[str, list[str]]]:
    """Returns each kind's pairs of an image's number and its value, and the kind's headings."""
    by_heading: dict[str, list[tuple[int, str]]] = {}
    for number, image in enumerate(images):
        for heading, cell in image:
            if value := _value(cell):
                by_heading.setdefault(heading, []).append((number, value))
    order = {kind: place for place, kind in enumerate(KINDS + KINDS_WITH_ID)}
    columns: dict[str, list[tuple[int, str]]] = {}
    headings: dict[str, list[str]] = {}
    for heading in sorted(by_heading, key=lambda heading: order.get(_kind(heading), 0)):
        kind, pairs = _kind(heading), by_heading[heading]
        if not dict(pairs).keys().isdisjoint(dict(columns.get(kind, []))):
            kind = f"{kind} {heading}"  # `video_id` and `video_number` of one table count apart
        columns.setdefault(kind, []).extend(pairs)
        headings.setdefault(kind, []).append(heading)
    return columns, headings


def _is_coarse(pairs: Sequence[tuple[int, str]], labels: Sequence[str]) -> bool:
    """Returns whether no split could keep a column's groups whole and have all the classes."""
    sizes = Counter(value for _, value in pairs)
    with_labels = {(value, labels[image]) for image, value in pairs}
    repeats_labels = len(pairs) == len(labels) and len(with_labels) == len(set(labels))
    return repeats_labels or max(sizes.values()) > len(labels) / 2


def _joined(links: Sequence[tuple[int, str]], count: int) -> np.ndarray:
    """Returns a name for each of `count` images, which all that `links` connect share, str [n].

    The name is the first value that any of them has, so it does not change when rows are appended.
    """
    nodes: dict[str, int] = {}
    ends = np.array([(image, nodes.setdefault(v, count + len(nodes))) for image, v in links])
    components = linkage.joined(np.arange(count + len(nodes)), ends).tolist()
    names = {components[node]: value for value, node in reversed(nodes.items())}
    return np.array([names.get(component, "") for component in components[:count]], str)


def _largest(names: np.ndarray) -> int:
    return int(np.unique(names[names != ""], return_counts=True)[1].max())
