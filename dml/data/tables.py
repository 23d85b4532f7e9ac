"""Parses a manifest: a table of images with a header, or a list of "path label" lines.

People edit these files in spreadsheets, so titles, comments, blank rows and any usual separator are
accepted. Whatever could be read in two ways is an error that names the line.
"""

import csv
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dml.data.files import IMAGE_SUFFIXES
from dml.data.subset import SPLIT_NAMES
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

# The other headings that each column may have, in the form that `_normalise_headings` gives.
COLUMN_ALIASES = {
    "path": "filepath file filename image img imagepath imgpath imagefile imagename",
    "label": "labels class classname classid category target identity",
    "split": "set subset partition",
}
SEPARATORS = ",;\t|"
USE_A_TABLE = "Separate the columns by commas or tabs, under the headings path, label and split."
MAX_TITLE_LINES = 50  # how far down the header is looked for
MAX_LIST_LINE_LENGTH = 8192  # bounds the backtracking of LIST_LINE

_SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
IMAGE_NAME = re.compile(rf"(?:{_SUFFIX})\b", re.IGNORECASE)
LIST_LINE = re.compile(
    rf'"?(?P<path>[^"\t]+?(?:{_SUFFIX}))"?'  # a path may have spaces, so its suffix ends it
    r"[\s,;|]+"
    r'(?:"(?P<quoted_label>[^"]+)"|(?P<label>[^",;|\t]+))',
    re.IGNORECASE,
)
SEVERAL_NUMBERS = re.compile(r"[-.\d]+( +[-.\d]+)+")  # a box or several labels, and not one label


class Row(NamedTuple):
    """One image of a manifest. `line` counts from 1, and `split` is None without such a column."""

    line: int
    path: str
    label: str
    split: str | None = None


class _Header(NamedTuple):
    """A table's header. `columns` has the positions of path, label and, if there is one, split."""

    line_index: int
    separator: str
    columns: dict[str, int]


def read_rows(file: Path) -> list[Row]:
    """Returns the rows of a manifest as they are written. The files they name are not looked at."""
    try:
        lines = file.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise InputError(f'{file} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    comment_lines: list[int] = []
    if header := _find_header(lines, file):
        rows = list(_table_rows(lines, header, file, comment_lines))
    else:
        rows = list(_list_rows(lines, file, comment_lines))
    if comment_lines:
        logger.info(
            f"Taking {len(comment_lines):,} lines of {file} for # comments: "
            f"{format_list(comment_lines)}."
        )
    if _contain_splits({row.label for row in rows}):
        raise InputError(
            f"The labels of {file} hold splits, as in {rows[0].label!r}. {USE_A_TABLE}"
        )
    return rows


def _contain_splits(labels: set[str]) -> bool:
    """Returns whether labels such as "cat train" and "dog test" each stand for two columns."""
    splits: set[str] = set()
    for label in labels:
        words = set(label.lower().split())
        if len(words) < 2 or words.isdisjoint(SPLIT_NAMES):
            return False
        splits |= words.intersection(SPLIT_NAMES)
    return len(splits) > 1


def _find_header(lines: list[str], file: Path) -> _Header | None:
    """Returns the first line that names a path and a label column, under any separator."""
    for line_index, line in enumerate(islice(lines, MAX_TITLE_LINES)):
        for separator in SEPARATORS:
            if columns := _find_columns(line.split(separator), file):
                return _Header(line_index, separator, columns)
    return None


def _normalise_headings(cells: list[str]) -> list[str]:
    """Returns the cells in lower case, without spaces and punctuation."""
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def _find_columns(cells: list[str], file: Path) -> dict[str, int] | None:
    """Returns the position of each column that is used, or None if the cells are no header."""
    headings = _normalise_headings(cells)
    candidates = {}
    for column, aliases in COLUMN_ALIASES.items():
        accepted = [column] if column in headings else aliases.split()
        candidates[column] = [heading for heading in headings if heading in accepted]
    if candidates["path"] and candidates["split"] and not candidates["label"]:
        raise InputError(f"{file} has no label column. Head the one with the classes 'label'.")
    if not (candidates["path"] and candidates["label"]):
        return None
    for column, names in candidates.items():
        if len(names) > 1:
            raise InputError(
                f"{file} has several {column} columns: {format_list(names)}. "
                f"Name only the right one '{column}'."
            )
    return {column: headings.index(names[0]) for column, names in candidates.items() if names}


def _table_rows(
    lines: list[str], header: _Header, file: Path, comment_lines: list[int]
) -> Iterator[Row]:
    """Yields the rows below a header, and adds the numbers of comments to `comment_lines`."""
    table_lines = (f"{line.rstrip(' ')}\n" for line in islice(lines, header.line_index, None))
    reader = csv.reader(table_lines, delimiter=header.separator, skipinitialspace=True)
    try:
        headings = next(reader)
        if _find_columns(headings, file) != header.columns:
            raise csv.Error("a heading has a separator in it")
        # The unused columns in which every cell so far has been the name of a split.
        split_like = set(range(len(headings))) - set(header.columns.values())
        for cells in reader:
            line_number = header.line_index + reader.line_num
            if not "".join(cells).strip() or cells == headings:
                continue
            if _is_comment(" ".join(cells)):
                comment_lines.append(line_number)
                continue
            if "".join(cells[len(headings) :]).strip():
                raise csv.Error(f"there are {len(cells)} cells under {len(headings)} headings")
            cells = [cell.strip() for cell in cells] + [""] * (len(headings) - len(cells))
            values = {column: cells[position] for column, position in header.columns.items()}
            if any("\n" in value for value in values.values()):
                raise csv.Error("a cell has a line break in it, or a quote above is not closed")
            split_like = {index for index in split_like if cells[index].lower() in SPLIT_NAMES}
            yield Row(line_number, **values)
    except csv.Error as error:
        raise InputError(
            f"Line {header.line_index + reader.line_num} of {file}: {error}. "
            f"Check the quotes, which a cell with {header.separator!r} in it needs."
        ) from error
    if split_like and "split" not in header.columns:
        heading = headings[min(split_like)]
        logger.info(
            f"The column {heading!r} of {file} names splits, but is ignored unless headed 'split'."
        )


def _list_rows(lines: list[str], file: Path, comment_lines: list[int]) -> Iterator[Row]:
    """Yields the rows of a list without a header, and adds comments to `comment_lines`."""
    rows_have_begun = False
    for number, line in enumerate(lines, 1):
        line = line.strip().strip(SEPARATORS + " ")
        if not line:
            continue
        if _is_comment(line):
            comment_lines.append(number)
        elif row := _parse_list_line(number, line):
            rows_have_begun = True
            yield row
        elif rows_have_begun or number > MAX_TITLE_LINES or IMAGE_NAME.search(line):
            raise InputError(
                f"Line {number} of {file} is not an image file and one label: {line[:80]!r}. "
                "Correct it, or if this is a table, head its columns 'path' and 'label'."
            )
        elif len(words := _normalise_headings(line.split())) > 2 and {"path", "label"} <= {*words}:
            raise InputError(f"{file} has {len(words)} columns with spaces between. {USE_A_TABLE}")
        else:
            logger.info(f"Taking line {number} of {file} for a title: {line[:80]!r}.")


def _parse_list_line(number: int, line: str) -> Row | None:
    """Returns the row of a "path label" line, or None if the line is anything else."""
    if len(line) >= MAX_LIST_LINE_LENGTH or not (match := LIST_LINE.fullmatch(line)):
        return None
    label = match["quoted_label"] or match["label"]
    return None if SEVERAL_NUMBERS.fullmatch(label) else Row(number, match["path"], label)


def _is_comment(line: str) -> bool:
    """Returns whether a line is a comment. One with an image needs "# ", as `#1.jpg` is a name."""
    return line.startswith("# " if IMAGE_NAME.search(line) else "#")
