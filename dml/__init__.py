"""Deep mutual learning and distillation. The names in `__all__` are public; the rest is not."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dml.api import Run, distil, load, train
    from dml.config import Config, Data, Peer, Teacher
    from dml.errors import InputError, TrainingError
    from dml.inference.model import Model

NEEDS_WSL = "dml does not run on Windows itself. Run `wsl --install`, and install dml in there."

__all__ = [
    "Config",
    "Data",
    "InputError",
    "Model",
    "Peer",
    "Run",
    "Teacher",
    "TrainingError",
    "distil",
    "load",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `dml --help` does not wait for NumPy and pydantic."""
    if name in __all__:
        if sys.platform == "win32":
            raise ImportError(NEEDS_WSL)
        for module in map(importlib.import_module, ("dml.errors", "dml.config", "dml.api")):
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'dml' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
