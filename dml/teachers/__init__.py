"""Teachers, the frozen members of a cohort: earlier runs, hub backbones, and models from elsewhere.

A teacher runs inside every training step (`live.py`), or once over the images (`stored.py`).
"""

from dml.teachers.live import TeacherModel, load
from dml.teachers.spec import digest, is_stored, needs_head, read_card, resolve, with_defaults
from dml.teachers.stored import StoredTeacher
from dml.teachers.teacher_pass import TeacherPass

__all__ = [
    "StoredTeacher",
    "TeacherModel",
    "TeacherPass",
    "digest",
    "is_stored",
    "load",
    "needs_head",
    "read_card",
    "resolve",
    "with_defaults",
]
