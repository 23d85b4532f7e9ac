"""Reads and runs pipelines: named stages in order, which may use the models of earlier ones."""

from dml.pipeline.parsing import read
from dml.pipeline.repeats import train
from dml.pipeline.runner import run

__all__ = ["read", "run", "train"]
