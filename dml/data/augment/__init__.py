"""Data augmentation, as a list of named operations that each have their own random stream.

To add an operation, subclass one of the kinds in `base` in a new file, and name it in `registry`.
"""

from dml.data.augment.augmentation import Augmentation
from dml.data.augment.augmenter import Augmented, Augmenter
from dml.data.augment.registry import OPERATIONS, PRESETS

__all__ = ["OPERATIONS", "PRESETS", "Augmentation", "Augmented", "Augmenter"]
