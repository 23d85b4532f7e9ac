"""Durations, latencies and file sizes, as users type them: `10m`, `5ms` and `1MB`."""

import functools
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
}
_MILLISECONDS = {"us": 1e-3, "µs": 1e-3, "ms": 1, "s": 1e3}
_BYTES = {
    "b": 1,
    **{
        prefix + ending: 1000**power
        for power, prefix in enumerate("kmg", 1)
        for ending in ("", "b")
    },
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmg", 1)},
}


def _parse(units: Mapping[str, float], examples: str, value: Any) -> Any:
    """Adds up the parts of a text such as `1h30m`. A number without a unit is refused."""
    text = re.sub(r"\s", "", str(value).lower())
    parts = re.findall(rf"{_NUMBER}([a-zµ]+)", text)
    if not parts or "".join(map("".join, parts)) != text or any(u not in units for _, u in parts):
        raise ValueError(f"give a number with its unit, as in {examples}, not '{value!s:.40}'.")
    return sum(float(number) * units[unit] for number, unit in parts)


def seconds_text(seconds: float) -> str:
    """Returns a duration as `Seconds` reads it, such as `10m` or `95s`."""
    return f"{seconds / 60:.0f}m" if seconds % 60 == 0 else f"{seconds:.10g}s"


def size_text(size: float) -> str:
    """Returns a number of bytes in GB, MB or kB."""
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def _quantity(units: Mapping[str, float], examples: str) -> BeforeValidator:
    return BeforeValidator(functools.partial(_parse, units, examples))


Seconds = Annotated[
    float, Field(gt=0), _quantity(_SECONDS, "90s, 10m or 1h30m"), PlainSerializer(seconds_text)
]
Milliseconds = Annotated[
    float, Field(gt=0), _quantity(_MILLISECONDS, "5ms"), PlainSerializer(lambda ms: f"{ms:f}ms")
]
Bytes = Annotated[
    float,
    Field(gt=0),
    _quantity(_BYTES, "500kB or 1MB"),
    PlainSerializer(lambda size: f"{size / 1e6:.6f}".rstrip("0").rstrip(".") + "MB"),
]
