"""The optional parts, which are installed as extras."""

import importlib.util

from dml.errors import InputError


def require(module: str, extra: str, purpose: str) -> None:
    if not importlib.util.find_spec(module):
        raise InputError(
            f"{purpose} needs the {extra} extra. In dml's folder, run: pip install '.[{extra}]'"
        )
