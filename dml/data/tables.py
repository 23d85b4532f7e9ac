"""The rows of a text file that lists images: a table with a header, or "path label" lines."""

import csv
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dml.data.files import SUFFIXES
from dml.data.subset import SPLIT_NAMES
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

# Headings without case, spaces and punctuation. The first of each wins over the others.
COLUMNS = {
    "path": "path filepath file filename image img imagepath imgpath imagefile imagename",
    "label": "label labels class classname classid category target identity",
    "split": "split set subset partition",
}
SEPARATORS = ",;\t|"
AS_TABLE = "Separate the columns by commas or tabs, under the headings path, label and split."
TITLE_ROWS = 50  # how far down the header is looked for
ENDING = rf"(?:{'|'.join(map(re.escape, sorted(SUFFIXES)))})"
NAMES_IMAGE = re.compile(rf"{ENDING}\b", re.I)
LINE = re.compile(rf'"?([^"\t]+?{ENDING})"?[\s,;|]+(?:"([^"]+)"|([^",;|\t]+))', re.I)


class Row(NamedTuple):
    line: int
    path: str
    label: str
    split: str | None = None


def rows(file: Path) -> list[Row]:
    try:
        lines = file.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise InputError(f'{file} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    comments: list[int] = []
    found = list(_rows(lines, file, comments))
    if comments:
        logger.info(
            f"Taking {len(comments):,} lines of {file} for # comments: {format_list(comments)}."
        )
    # Without a separator of their own, a label and a split read as one label of several words.
    words = [set(label.lower().split()) for label in {row.label for row in found}]
    splits = [SPLIT_NAMES.keys() & own if len(own) > 1 else set() for own in words]
    if all(splits) and len(set().union(*splits)) > 1:
        raise InputError(f"The labels of {file} hold splits, as in {found[0].label!r}. {AS_TABLE}")
    return found


def _rows(lines: list[str], file: Path, comments: list[int]) -> Iterator[Row]:
    for number, line in enumerate(islice(lines, TITLE_ROWS)):
        for separator in SEPARATORS:
            if columns := _columns(_headings(line.split(separator)), file):
                return _table(lines, number, separator, columns, file, comments)
    return _list(lines, file, comments)


def _headings(cells: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def _columns(headings: list[str], file: Path) -> dict[str, int] | None:
    """The position of each column, if these are a header's."""
    found = {
        column: [h for h in headings if h == column] or [h for h in headings if h in names.split()]
        for column, names in COLUMNS.items()
    }
    if found["path"] and found["split"] and not found["label"]:
        raise InputError(f"{file} has no label column. Head the one with the classes 'label'.")
    if not (found["path"] and found["label"]):
        return None
    for column, candidates in found.items():
        if len(candidates) > 1:
            raise InputError(
                f"{file} has several {column} columns: {format_list(candidates)}. "
                f"Name only the right one '{column}'."
            )
    return {column: headings.index(names[0]) for column, names in found.items() if names}


def _table(
    lines: list[str],
    top: int,
    separator: str,
    columns: dict[str, int],
    file: Path,
    comments: list[int],
) -> Iterator[Row]:
    text = (f"{line.rstrip(' ')}\n" for line in islice(lines, top, None))
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        header = next(reader)
        if _columns(_headings(header), file) != columns:
            raise csv.Error("a heading has a separator in it")
        only_splits = set(range(len(header))) - set(columns.values())
        for cells in reader:
            line = top + reader.line_num
            if not "".join(cells).strip() or cells == header:
                continue
            if _is_comment(" ".join(cells)):
                comments.append(line)
                continue
            if "".join(cells[len(header) :]).strip():
                raise csv.Error(f"there are {len(cells)} cells under {len(header)} headings")
            cells += [""] * len(header)
            values = [cells[position].strip() for position in columns.values()]
            if any("\n" in value for value in values):
                raise csv.Error("a cell has a line break in it, or a quote above is not closed")
            only_splits = {at for at in only_splits if cells[at].strip().lower() in SPLIT_NAMES}
            yield Row(line, *values)
    except csv.Error as error:
        raise InputError(
            f"Line {top + reader.line_num} of {file}: {error}. "
            f"Check the quotes, which a cell with {separator!r} in it needs."
        ) from error
    if only_splits and "split" not in columns:
        name = header[min(only_splits)]
        logger.info(
            f"The column {name!r} of {file} names splits, but is ignored unless headed 'split'."
        )


def _list(lines: list[str], file: Path, comments: list[int]) -> Iterator[Row]:
    begun = False
    for number, line in enumerate(lines, 1):
        line = line.strip().strip(SEPARATORS + " ")
        if not line or _is_comment(line):
            comments += [number] if line else []
            continue
        match = LINE.fullmatch(line) if len(line) < 8192 else None
        if match and not re.fullmatch(r"[-.\d]+( +[-.\d]+)+", label := match[2] or match[3]):
            begun = True
            yield Row(number, match[1], label)
        elif begun or number > TITLE_ROWS or NAMES_IMAGE.search(line):
            raise InputError(
                f"Line {number} of {file} is not an image file and one label: {line[:80]!r}. "
                "Correct it, or if this is a table, head its columns 'path' and 'label'."
            )
        elif len(words := _headings(line.split())) > 2 and {"path", "label"} <= set(words):
            raise InputError(f"{file} has {len(words)} columns with spaces between. {AS_TABLE}")
        else:
            logger.info(f"Taking line {number} of {file} for a title: {line[:80]!r}.")


def _is_comment(text: str) -> bool:
    """A file or a class may be called `#1`, so a line with an image needs "# " to be a comment."""
    return text.startswith("# " if NAMES_IMAGE.search(text) else "#")
