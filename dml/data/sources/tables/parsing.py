"""Parses a manifest: a table of images with a header, or a list of "path label" lines.

People edit these files in spreadsheets, so titles, comments, blank rows and any usual separator are
accepted. Whatever could be read in two ways is an error that names the line.
"""

import csv
import logging
import re
from itertools import islice, pairwise
from pathlib import Path

from dml.data.sources.files import IMAGE_SUFFIXES
from dml.data.sources.split_names import SPLIT_NAMES
from dml.data.sources.tables import columns, json_tables
from dml.data.sources.tables.columns import IMAGE_NAME, Manifest, NoLabels, Row, Table, normalised
from dml.data.versions.rules import Rules
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".list")
SUFFIXES = (*TEXT_SUFFIXES, ".json", ".jsonl")
EDGE_IMPULSE_SUFFIX = ".labels"
SEPARATORS = ",;\t|"
USE_A_TABLE = "Separate the columns by commas or tabs, under the headings path, label and split."
MAX_TITLE_LINES = 50  # how far down the header is looked for
MAX_LIST_LINE_LENGTH = 8192  # bounds the backtracking of LIST_LINE

LIST_LINE = re.compile(
    rf'"?(?P<path>[^"\t]+?(?:{columns.SUFFIX_PATTERN}))"?'  # a path may have spaces in it
    r"[\s,;|]+"
    r'(?:"(?P<quoted_label>[^"]+)"|(?P<label>[^",;|\t]+))',
    re.IGNORECASE,
)
SEVERAL_NUMBERS = re.compile(r"[-.\d]+( +[-.\d]+)+")  # a box or several labels, and not one label


def read_manifest(file: Path, rules: Rules) -> Manifest:
    """Returns the rows of a manifest as they are written. The files they name are not looked at."""
    content = parse(file)
    if isinstance(content, Table):
        manifest = columns.read_table(content, file, rules)
    else:
        manifest = Manifest(content, is_explicit=False)
    labels = {row.label for row in manifest.rows}
    if file.suffix.lower() in TEXT_SUFFIXES and _contain_splits(labels):
        example = manifest.rows[0].label
        raise InputError(f"The labels of {file} hold splits, as in {example!r}. {USE_A_TABLE}")
    return manifest


def mentions_images(file: Path) -> bool:
    """Returns whether a file that cannot be read as a manifest was probably meant as one."""
    try:
        with file.open("rb") as content:
            start = content.read(MAX_LIST_LINE_LENGTH).replace(b"\0", b"").decode("latin-1")
    except OSError:
        return False
    is_table = file.suffix.lower() in (".csv", ".tsv")
    return is_table and bool(IMAGE_NAME.search(start) or _find_header(start.split("\n")))


def read_text(file: Path) -> str:
    """Returns the content of a text file, or says why it cannot be read."""
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{file} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error


def parse(file: Path) -> Table | list[Row]:
    """Returns the cells of a file's table, or the rows of its list if it has no headings."""
    text = read_text(file)
    if file.suffix == EDGE_IMPULSE_SUFFIX:
        return json_tables.parse_edge_impulse(text, file)
    if "json" in file.suffix.lower():
        return json_tables.parse(text, file)
    lines = text.split("\n")
    header = _find_header(lines)
    content, comments = _table(lines, *header, file) if header else _list_rows(lines, file)
    if comments:
        numbers = format_list(comments)
        logger.info(f"Taking {len(comments):,} lines of {file} for # comments: {numbers}.")
    return content


def _contain_splits(labels: set[str]) -> bool:
    """Returns whether labels such as "cat train" and "dog test" each stand for two columns."""
    splits: set[str] = set()
    for label in labels:
        words = set(label.lower().split())
        if len(words) < 2 or words.isdisjoint(SPLIT_NAMES):
            return False
        splits |= words.intersection(SPLIT_NAMES)
    return len(splits) > 1


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """Returns the index of a table's header, and what separates its cells.

    The header is the first line that names a path and a label column, under any separator. Failing
    that, it is the last line above the images that has as many cells as the next. One of them must
    stand for a path or an id, unless there are too many for a list.
    """
    top = [(i, line) for i, line in enumerate(islice(lines, MAX_TITLE_LINES)) if line.strip()]
    for index, line in top:
        for separator in SEPARATORS:
            named = columns.named_columns(line.split(separator))
            if named["path"] and (named["label"] or named["split"]):
                return index, separator
    top = [(index, line) for index, line in top if normalised([line])[0] and line[0] != "#"]
    for (index, line), (_, below) in pairwise(top):
        if IMAGE_NAME.search(line):
            break
        for separator in SEPARATORS:
            cells = line.rstrip(separator + " ").split(separator)
            is_named = _has_image_heading(cells)
            starts_with_id = re.search(r"[_ ]id$|[a-z]I[dD]$", cells[0].strip(' "'))
            is_wide = len(cells) == len(below.split(separator)) > 2 and IMAGE_NAME.search(below)
            if len(cells) > 1 and separator in below and (is_named or starts_with_id or is_wide):
                return index, separator
        if _has_image_heading([line]) and not LIST_LINE.fullmatch(below.strip()):
            return index, ","
    return None


def _has_image_heading(cells: list[str]) -> bool:
    has_id = not set(normalised(cells)).isdisjoint(columns.ID_HEADINGS)
    return has_id or bool(columns.named_columns(cells)["path"])


def _table(lines: list[str], start: int, separator: str, file: Path) -> tuple[Table, list[int]]:
    """Returns the table whose header is `lines[start]`, and the line numbers of its comments."""
    table_lines = (f"{line.rstrip(' ')}\n" for line in islice(lines, start, None))
    reader = csv.reader(table_lines, delimiter=separator, skipinitialspace=True)
    rows, comments = {}, []
    try:
        headings = next(reader)
        for cells in reader:
            if not "".join(cells).strip() or cells == headings:
                continue
            if _is_comment(" ".join(cells)):
                comments.append(start + reader.line_num)
            elif "".join(cells[len(headings) :]).strip():
                raise csv.Error(f"there are {len(cells)} cells under {len(headings)} headings")
            else:
                padding = [""] * (len(headings) - len(cells))
                rows[start + reader.line_num] = [cell.strip() for cell in cells] + padding
    except csv.Error as error:
        raise InputError(
            f"Line {start + reader.line_num} of {file}: {error}. "
            f"Check the quotes, which a cell with {separator!r} in it needs."
        ) from error
    return Table(headings, rows), comments


def _list_rows(lines: list[str], file: Path) -> tuple[list[Row], list[int]]:
    """Returns the rows of a list without a header, and the line numbers of its comments."""
    rows: list[Row] = []
    titles, comments = {}, []
    for number, line in enumerate(lines, 1):
        line = line.strip().strip(SEPARATORS + " ")
        if not line:
            continue
        if _is_comment(line):
            comments.append(number)
        elif row := _parse_list_line(number, line):
            rows.append(row)
        elif rows or number > MAX_TITLE_LINES or IMAGE_NAME.search(line):
            is_bare_path = not rows and line.lower().endswith(tuple(IMAGE_SUFFIXES))
            raise (NoLabels if is_bare_path else InputError)(
                f"Line {number} of {file} is not an image file and one label: {line[:80]!r}. "
                "Correct it, or if this is a table, head its columns 'path' and 'label'."
            )
        elif len(words := normalised(line.split())) > 2 and {"path", "label"} <= {*words}:
            raise InputError(f"{file} has {len(words)} columns with spaces between. {USE_A_TABLE}")
        else:
            titles[number] = line
    if rows:  # without any, these lines were more likely meant as data
        for number, line in titles.items():
            logger.info(f"Taking line {number} of {file} for a title: {line[:80]!r}.")
    return rows, comments


def _parse_list_line(number: int, line: str) -> Row | None:
    """Returns the row of a "path label" line, or None if the line is anything else."""
    if len(line) >= MAX_LIST_LINE_LENGTH or not (match := LIST_LINE.fullmatch(line)):
        return None
    path, label = match["path"].replace("\\", "/"), match["quoted_label"] or match["label"]
    return None if SEVERAL_NUMBERS.fullmatch(label) else Row(number, path, label)


def _is_comment(line: str) -> bool:
    """Returns whether a line is a comment. One with an image needs "# ", as `#1.jpg` is a name."""
    return line.startswith("# " if IMAGE_NAME.search(line) else "#")
