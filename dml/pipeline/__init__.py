"""A plain sequence of named stages, each of which may use what an earlier one made."""

from dml.pipeline.parsing import read
from dml.pipeline.repeats import train
from dml.pipeline.runner import run

__all__ = ["read", "run", "train"]
