"""Backbones that turn images into features. Importing this package does not import TensorFlow."""

from dml.nets.base import Features, Net
from dml.nets.registry import FAMILIES, NETS, Family, find

__all__ = ["FAMILIES", "NETS", "Family", "Features", "Net", "find"]
