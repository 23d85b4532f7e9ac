"""Backbones that turn images into features. Importing this package does not import TensorFlow."""

from dml.nets.base import Features, Net
from dml.nets.families import FAMILIES, Family
from dml.nets.registry import NETS, SCALABLE, find

__all__ = ["FAMILIES", "NETS", "SCALABLE", "Family", "Features", "Net", "find"]
