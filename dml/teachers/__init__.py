"""Frozen members of a cohort: models from earlier runs, and from elsewhere."""

from dml.teachers.frozen import TeacherModel, load
from dml.teachers.spec import digest, own_card, resolve

__all__ = ["TeacherModel", "digest", "load", "own_card", "resolve"]
