"""Keeps a name in a CSV file from being run or rewritten by a spreadsheet."""

import re

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER_OR_DATE = re.compile(r"\d[\d.,:/ %eE+-]*")
_PLAIN_INTEGER = re.compile(r"0|[1-9]\d{0,10}")  # which a spreadsheet shows as it was written


def as_text(name: str) -> str:
    """Puts an apostrophe before a name that a spreadsheet would run or would rewrite."""
    is_at_risk = _FORMULA.match(name) or _NUMBER_OR_DATE.fullmatch(name)
    return f"'{name}" if is_at_risk and not _PLAIN_INTEGER.fullmatch(name) else name


def name_in(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell and as_text(cell[1:]) == cell else cell
