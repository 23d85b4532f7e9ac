"""Reads `--classes`: names between commas, or a file with a name and a description on each line."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from dml.data.sources.tables import label_table, parsing
from dml.data.sources.tables.columns import normalised
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

MAX_CLASSES = 1000
NAME_HEADINGS = {"class", "classes", "classname", "name", "names", "label", "labels", "category"}
DESCRIPTION_HEADINGS = {"description", "descriptions", "prompt", "text"}
_FIRST_SEPARATOR = re.compile(r'\s*(?:"(?:[^"]|"")*"|(?:[^"].*?)?)\s*([,;:|\t])')
_OPEN_QUOTE = re.compile(r'(?:^|[,;:|\t])\s*"(?:[^"]|"")*$')

Classes = str | Path | Sequence[str] | Mapping[str, str]


def read(given: Classes) -> dict[str, str]:
    """Returns each class with its description, which may be empty."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif isinstance(given, str | Path) and _names_a_file(given):
        pairs = _pairs_in(Path(given).expanduser())
    else:
        names = given.split(",") if isinstance(given, str) else given
        pairs = [(str(name), "") for name in names if str(name).strip()]  # type: ignore[union-attr]
    if len(pairs) > MAX_CLASSES:
        raise InputError(f"--classes has {len(pairs):,} names, over the limit of {MAX_CLASSES:,}.")
    described = [(label_table.class_name(name), text.strip()) for name, text in pairs]
    counts = Counter(name.casefold() for name, _ in described)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"--classes names {format_list(repeated)} twice. Keep one.")
    if any(text for _, text in described):  # a second name on a line would pass for one
        listed = format_list([f"{name} ({text})" if text else name for name, text in described])
        logger.info(f"The classes, with their descriptions, are {listed}.")
    return dict(described)


def _names_a_file(given: str | Path) -> bool:
    is_like_one = "," not in str(given) and str(given).lower().endswith(parsing.TEXT_SUFFIXES)
    return isinstance(given, Path) or is_like_one or (len(given) < 256 and Path(given).is_file())


def _pairs_in(file: Path) -> list[tuple[str, str]]:
    lines = [line.strip(" ") for line in parsing.read_text(file).splitlines()]
    lines = [line for line in lines if line.strip(",;|\t ") and not line.startswith("# ")]
    for line in lines:
        if line.startswith(("[", "{", "```")) or _OPEN_QUOTE.search(line):
            raise InputError(
                f"{file} has the line {line!r:.60}. Write each class on one plain line, perhaps "
                "with a description after a colon."
            )
    rows = list(map(_cells, lines))
    for index, headings in enumerate(map(normalised, rows[: parsing.MAX_TITLE_LINES])):
        names = [i for i, heading in enumerate(headings) if heading in NAME_HEADINGS]
        texts = [i for i, heading in enumerate(headings) if heading in DESCRIPTION_HEADINGS]
        if texts == [1] and len(headings) == 2:  # whatever heads the names
            names = [0]
        if names and (texts or len(headings) == 1 or not (index or ":" in lines[0])):
            below = [row for row in rows[index + 1 :] if row != rows[index]]
            if names[0] or texts[:1] != [1] or headings[2:]:
                width = len(headings)
                padded = (row + [""] * width for row in below)
                return [(row[names[0]], row[texts[0]] if texts else "") for row in padded]
            rows = below
            break
    else:
        if len(rows) == 1 and ":" not in lines[0]:  # all on one line
            return [(name, "") for name in rows[0] if name]
    return [(name, ", ".join(filter(None, rest))) for name, *rest in rows]


def _cells(line: str) -> list[str]:
    """Parts a line at whichever separator comes first, since a description may have any other."""
    first = _FIRST_SEPARATOR.match(line)
    (cells,) = csv.reader([line], delimiter=first[1] if first else ",", skipinitialspace=True)
    while not cells[-1].strip() and cells[1:]:
        cells.pop()
    return [cell.strip() for cell in cells]
