"""The user's own functions, which a recipe names as `module:function`."""

import importlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dml import backend
from dml.errors import InputError

# Functions handed over from Python, which may be closures that no import can reach.
given: dict[str, Callable[..., Any]] = {}


def is_reference(name: str) -> bool:
    return re.fullmatch(r"[\w.]+:\w+", name) is not None


def reference(function: Callable[..., Any], taken: set[str]) -> str:
    """Name `function` so that `resolve` finds it. `taken` holds the names in the same recipe."""
    label = re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__))
    name = f"{function.__module__}:{label}"
    while name in taken and given[name] is not function:
        name += "_"
    taken.add(name)
    given[name] = function
    return name


def resolve(name: str) -> Callable[..., Any]:
    """Import the function, from the installed packages or else the current folder."""
    if name in given:
        return given[name]
    backend.configure()  # the module may import Keras
    module, function = name.split(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module), function)
    except Exception as error:
        raise InputError(f"Cannot import {name}: {type(error).__name__}: {error}") from error
