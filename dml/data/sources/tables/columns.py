"""Finds the columns of a table that hold each image's path, label, split and group."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from dml.data.sources import label_lists
from dml.data.sources.files import IMAGE_SUFFIXES
from dml.data.sources.split_names import SPLIT_NAMES
from dml.data.sources.tables import group_column, label_table
from dml.data.versions.rules import Rules
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

EXACT_LABEL = "exactlabel"  # heads labels in which every spelling is a class of its own
# The other headings that each column may have, in the form that `normalised` gives.
COLUMN_ALIASES = {
    "path": "filepath file filename image img imagepath imgpath imagefile imagename",
    "label": f"labels class classname classid category target identity {EXACT_LABEL}",
    "split": "set subset partition",
}
ID_HEADINGS = ("imageid", "imgid", "idcode", "imageurl", "url", "id", "name")  # the likeliest first
# What Label Studio and pandas add to a table.
BOOKKEEPING = {"annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement"}
BOOKKEEPING |= {"id", "", "unnamed0", "index"}
FLAGS = {"0": False, "0.0": False, "false": False, "": False, "1": True, "1.0": True, "true": True}
SIGNS = {"-1": False, "-1.0": False, "1": True, "1.0": True}  # the flags of CelebA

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
    groups: group_column.Cells = ()
    by_model: bool = False


class Manifest(NamedTuple):
    """The rows of a file.

    Attributes:
        is_explicit: Whether its headings mark the labels as such.
        label_heading: The heading of the column that has them, if there is one such column.
        headings: Those of all its columns.
        is_typed: Whether its labels may have been typed, and are not a labelling tool's classes.
        is_own: Whether it is a `label_table`, in which a blank always means no label yet.
    """

    rows: list[Row]
    is_explicit: bool
    label_heading: str = ""
    headings: Sequence[str] = ()
    is_typed: bool = True
    is_own: bool = False


class Table(NamedTuple):
    """The text of a table: its headings, and the cells of each row by the number of its line."""

    headings: Sequence[str]
    lines: dict[int, list[str]]

    def columns(self) -> list[list[str]]:
        """Returns the cells of each column."""
        return [[row[i] for row in self.lines.values()] for i in range(len(self.headings))]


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


def unlabelled_rows(table: Table, file: Path, rules: Rules) -> list[Row]:
    """Returns each image's path, split and groups, whether or not the table has labels."""
    return _rows(table, _roles(table, table.columns(), file, rules))


def read_table(table: Table, file: Path, rules: Rules) -> Manifest:
    """Picks each image's path, label, split and groups out of the table in `file`.

    Raises:
        InputError: It is unclear which columns are meant, or a list is given for one class.
    """
    (headings, lines), cells = table, table.columns()
    names, columns = normalised(headings), _roles(table, cells, file, rules)
    for column in ("label", "split"):
        _require_at_most_one(column, columns[column], names, file)
    if rules.reads_label_tables and columns["label"] and (by := labelled_by(table)) is not None:
        return _own_manifest(table, columns, by)
    taken = [*columns["path"], *columns["split"], *columns["group"]]
    others = [i for i in range(len(names)) if i not in taken]
    split_like = [i for i in others if lines and all(c.lower() in SPLIT_NAMES for c in cells[i])]
    dividing = [i for i in split_like if i not in columns["label"] and _divides(cells[i])]
    if rules.finds_split_column and not columns["split"] and len(dividing) == 1:
        logger.info(f"Taking the column {headings[dividing[0]]!r} of {file} for the splits.")
        columns["split"] = dividing
    elif split_like and not columns["split"]:
        logger.info(
            f"The column {headings[split_like[0]]!r} of {file} names splits, but is ignored "
            "unless headed 'split'."
        )
    # In a list of identities, `image,id` is the path and the label.
    if others != [1] or split_like or columns["group"]:
        others = [i for i in others if names[i] not in BOOKKEEPING and i not in split_like]
    others = [i for i in others if i not in columns["like a group"]] or (
        [] if group_column.is_named(rules) else others
    )
    label = columns["label"] or [i for i in others if names[i] in ("choice", "choices")]
    flags = [] if label else _flag_columns(table, cells, others, file, rules)
    is_explicit, from_label_studio = True, "annotationid" in names or "choice" in names
    labels: Sequence[str | None]
    if label:
        labels = cells[label[0]]
    elif len(flags) > 1:
        classes = {index: headings[index].strip() for index in flags}
        labels = [_hot_classes(row, classes) for row in lines.values()]
    elif len(others) == 1:
        logger.info(f"Taking the column {headings[others[0]]!r} of {file} for the labels.")
        labels, is_explicit = cells[others[0]], from_label_studio
    else:
        choices = format_list([repr(headings[index]) for index in others], 10)
        if columns["group"] and not others:
            raise NoLabels(
                f"{file} has no label column, since {headings[columns['group'][0]]!r} says which "
                "images belong together. Head the one with the classes 'label'."
            )
        raise (UnclearLabels if others else NoLabels)(
            f"{file} has no label column. Head the one with the classes 'label'"
            + (f". It has {choices}." if others else ".")
        )
    if from_label_studio:
        ids = cells[names.index("annotationid")] if "annotationid" in names else [""] * len(lines)
        pairs = zip(labels, ids, strict=True)
        labels = [cell or (label_lists.NO_CHOICE if number else None) for cell, number in pairs]
    if rules.task == "classify":
        labels = [None if label == label_lists.NO_CHOICE else label for label in labels]
    rows = [
        row._replace(label=label)
        for row, label in zip(_rows(table, columns), labels, strict=True)
        if label is not None
    ]
    if unlabelled := len(lines) - len(rows):
        logger.info(f"Leaving out {unlabelled:,} images that {file} marks as not labelled.")
    for row in rows:
        if any("\n" in (value or "") for value in (row.path, row.label, row.split)):
            raise InputError(
                f"Line {row.line} of {file}: a cell has a line break in it, or a quote above is "
                "not closed. Check the quotes."
            )
        if rules.task == "classify" and row.label:
            label_lists.require_one_label(row.label, f"Line {row.line} of {file}", rules)
    label_heading = names[(label or others)[0]] if label or not flags[1:] else ""
    is_typed = bool(label_heading) and not from_label_studio
    return Manifest(rows, is_explicit, label_heading, headings, is_typed)


def labelled_by(table: Table) -> list[str] | None:
    """Returns who gave each row's label if the table is a `label_table`, and else None."""
    if label_table.MARK not in (names := normalised(table.headings)):
        return None
    cells = [row[names.index(label_table.MARK)].lower() for row in table.lines.values()]
    return cells if label_table.is_own(cells) else None


def _own_manifest(table: Table, columns: dict[str, list[int]], by: list[str]) -> Manifest:
    rows = []
    for row, cells, who in zip(_rows(table, columns), table.lines.values(), by, strict=True):
        labels = label_table.labels_in_cell(cell := cells[columns["label"][0]])
        label = "" if labels is None else label_lists.as_cell(labels)
        label = labels[0] if labels and not label_table.is_list(cell) else label
        is_by_model = who == label_table.MODEL
        rows.append(row._replace(label=label, split=row.split or None, by_model=is_by_model))
    return Manifest(rows, True, "label", table.headings, is_typed=False, is_own=True)


def _roles(table: Table, cells: list[list[str]], file: Path, rules: Rules) -> dict[str, list[int]]:
    """Returns the positions of the `path`, `label`, `split`, `group` and `like a group` columns."""
    headings = table.headings
    usual = [i for i, h in enumerate(headings) if rules.knows_groups and group_column.is_usual(h)]
    if not named_columns(headings)["label"]:
        others = [column for i, column in enumerate(cells) if i not in usual]
        usual = [i for i in usual if not _is_a_class(cells[i], others, rules)]
    named = group_column.is_named(rules)
    among = range(len(headings)) if named else usual
    groups = [i for i in among if group_column.is_wanted(headings[i], rules)]
    columns = named_columns(["" if i in groups else h for i, h in enumerate(headings)])
    names = normalised(headings)
    _require_at_most_one("path", columns["path"], names, file)
    free = [i for i in range(len(names)) if i not in groups + usual]
    # Where each patient has one image, its file may be named after the patient.
    unique = [i for i in groups + usual if len(set(cells[i])) == len(cells[i])]
    paths = columns["path"] or _path_candidates(free, names, cells)
    if not (paths := paths or _path_candidates(unique, names, cells)):
        raise InputError(f"{file} has no path column. Head the one with the images 'path'.")
    groups = [i for i in groups if i != paths[0] or named]
    return columns | {"path": paths[:1], "group": groups, "like a group": usual}


def _rows(table: Table, columns: dict[str, list[int]]) -> list[Row]:
    """Returns the rows of a table, with empty labels."""
    return [
        Row(
            line,
            path=row[columns["path"][0]].replace("\\", "/"),
            label="",
            split=next((row[i] for i in columns["split"]), None),
            groups=tuple((table.headings[i].strip(), row[i]) for i in columns["group"]),
        )
        for line, row in table.lines.items()
    ]


def _require_at_most_one(column: str, positions: list[int], names: list[str], file: Path) -> None:
    if len(positions) > 1:
        found = format_list([names[index] for index in positions])
        cure = f"Name only the right one '{column}'."
        raise InputError(f"{file} has several {column} columns: {found}. {cure}")


def _path_candidates(among: list[int], names: list[str], cells: list[list[str]]) -> list[int]:
    """Returns the columns of image files' names, or else those of ids."""
    files = [i for i in among if cells[i] and IMAGE_NAME.search(cells[i][0])]
    ids = [i for heading in ID_HEADINGS for i in among if names[i] == heading]
    return files or ids or [i for i in among[:1] if names[i].endswith("id")]


def _divides(column: list[str]) -> bool:
    """Returns whether a column of split names has training images and others."""
    return {SPLIT_NAMES[cell.lower()] for cell in column} > {"train"}


def _is_flags(column: list[str]) -> bool:
    return all(cell.lower() in FLAGS for cell in column) and any(column)


def _flag_columns(
    table: Table, cells: list[list[str]], among: list[int], file: Path, rules: Rules
) -> list[int]:
    """Returns the columns that each say whether an image has one class."""
    flags = [i for i in among if _is_flags(cells[i])]
    signs = [i for i in among if cells[i] and SIGNS.keys() >= set(cells[i])]
    flags = max(flags, signs, key=len)
    if len(flags) < 2 or not (rules.task == "multilabel" or _is_multi_hot(cells[i] for i in flags)):
        return flags
    # To ignore a column for a stray cell, or for CheXpert's "uncertain" -1, would lose its class.
    for index in (i for i in among if i not in flags):
        filled = {line: cell for line, cell in zip(table.lines, cells[index], strict=True) if cell}
        strays = [line for line, cell in filled.items() if cell.lower() not in FLAGS]
        if strays and 2 * sum(filled[line] not in SIGNS for line in strays) < len(filled):
            raise InputError(
                f"Line {strays[0]} of {file} has {filled[strays[0]]!r} under "
                f"{table.headings[index]!r}. Write 1 or 0, or remove the column if it is no class."
            )
    return flags


def _is_set(cell: str) -> bool:
    return FLAGS.get(cell.lower(), False)


def _is_multi_hot(columns: Iterable[list[str]]) -> bool:
    return any(sum(map(_is_set, row)) > 1 for row in zip(*columns, strict=True))


def _is_a_class(column: list[str], others: list[list[str]], rules: Rules) -> bool:
    """Returns whether a column is one class among others, as in `path,lesion,healthy`."""
    if not _is_flags(column) or not (classes := list(filter(_is_flags, others))):
        return False
    is_multilabel = rules.task == "multilabel" or _is_multi_hot(classes)
    return is_multilabel or not _is_multi_hot([column, *classes])


def _hot_classes(row: list[str], classes: dict[int, str]) -> str | None:
    """Returns the headings of the flags that are set, as a cell. Roboflow's `Unlabeled` is None."""
    hot = [name for index, name in classes.items() if _is_set(row[index])]
    if len(hot) > 1:
        return label_lists.as_cell(hot)
    return None if hot == ["Unlabeled"] else "".join(hot)
