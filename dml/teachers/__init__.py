"""Teachers, the frozen members of a cohort: models from earlier runs, and from elsewhere."""

from dml.teachers.frozen import TeacherModel, load
from dml.teachers.spec import digest, read_card, resolve

__all__ = ["TeacherModel", "digest", "load", "read_card", "resolve"]
