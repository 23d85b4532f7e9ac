"""Reads `history.jsonl`, a run's curves. It only grows, except where a resumed run redoes steps."""

import json
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from dml.runs.storage import StoragePath

Record = dict[str, Any]  # has `step`, `time`, `member` (None for the cohort) and `metrics`


class Position(NamedTuple):
    """A place in the file. It notes the line before it, to tell when that has been rewritten."""

    offset: int = 0
    line_length: int = 0
    line_crc: int = 0


def records_from(file: StoragePath, position: Position) -> Iterator[tuple[Record, Position]]:
    """Yields each record after a position, or all if that is no longer valid, with its own end.

    A line that is cut short or damaged is passed over.
    """
    try:
        content = file.read(start=position.offset - position.line_length)
        if zlib.crc32(content[: position.line_length]) != position.line_crc:
            position, content = Position(), file.read()
    except FileNotFoundError:
        return
    offset = position.offset
    for line in content[position.line_length :].splitlines(keepends=True):
        offset += len(line)
        try:
            record = json.loads(line)
            is_whole = line.endswith(b"\n") and {"step", "time", "member", "metrics"} <= set(record)
        except (ValueError, TypeError):
            continue
        if is_whole:
            yield record, Position(offset, len(line), zlib.crc32(line))
