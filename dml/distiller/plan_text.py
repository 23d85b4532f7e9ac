"""The plan of `dml distil` as a few lines of text, which the user reads before the wait begins."""

import json
from collections.abc import Iterator

from dml.config.quantities import seconds_text, size_text
from dml.distiller.design import Design
from dml.distiller.recipe import augmentation_of
from dml.distiller.students import Student
from dml.launch import Setup
from dml.pipeline.stages.base import NamedStage
from dml.pipeline.stages.train import Train
from dml.report.plan import aligned, data_rows, describe_augmentation, describe_preparation
from dml.teachers.sources.cohort import MEMBER


def plan_lines(design: Design, stages: list[NamedStage], setup: Setup) -> Iterator[str]:
    """Yields the plan. The stages have the final splits, and the teachers as `--set` left them."""
    teaching, *_, distilling = (named.stage for named in stages if isinstance(named.stage, Train))
    dataset, limits = distilling.datasets.read(distilling.config), design.request.limits
    students = [_student(each, design, is_first=not n) for n, each in enumerate(design.students)]
    blocks = [b for s in (teaching, distilling) for b in s.config.teachers if b.name != MEMBER]
    teachers = [
        b.path + (" at {}x{}".format(*b.image_size) if b.image_size else "") for b in blocks
    ]
    rows = data_rows(dataset)
    if 0 < design.allocation.unlabelled < len(design.dataset.unlabelled or ()):
        rows["Images"] += ", which is all that there is time for"
    no_teacher = "none, so the students learn from each other"
    if design.request.teachers:
        no_teacher = "none, since so many labels need all of this time"
    if not dataset.test:
        can_fold = len(dataset.train) > len(dataset.classes)
        rows["Images"] += "\nThey are too few to keep a test split back, " + (
            "so they are cross-validated" if can_fold else "or to measure the model at all"
        )
    settings = design.request.model_dump(mode="json")["settings"]
    rows |= {
        "Limits": f"{limits.describe()}, for the int8 file of the target {limits.device}",
        "Student" if design.copies * len(students) == 1 else "Students": "; ".join(
            design.copies * students
        ),
        "Image size": "{}x{}".format(*design.image_size) + describe_preparation(dataset),
        "Augmentation": describe_augmentation(augmentation_of(design)),
        "Teachers" if teachers[1:] else "Teacher": "\n".join(teachers) or no_teacher,
        "Time": _times(design),
        "Settings": ", ".join(f"{k}={json.dumps(v)}" for k, v in settings.items()),
        "Device": setup.describe_devices() + design.trains_in_bfloat16 * ", in bfloat16",
    }
    yield "Plan"
    yield from aligned(rows)


def _student(student: Student, design: Design, is_first: bool) -> str:
    side, start = (
        design.allocation.side,
        design.start.model if design.start and is_first else student.init,
    )
    text = f"{student.net} from {start or 'its own first weights'}, "
    if not student.file.latency_ms:
        return f"{text}about {size_text(student.file.size_bytes)}"
    text += (
        f"{size_text(student.file.size_bytes)} and about {student.latency_ms(side):.2g} ms at most"
    )
    return text + (
        f", in {size_text(arena)} of RAM" if (arena := student.arena_bytes(side)) else ""
    )


def _times(design: Design) -> str:
    plan = design.allocation
    parts = {
        "for the teachers" if design.backbones else "to fit a first head": plan.grouping_seconds
        + plan.teaching_seconds
        + plan.second_round_seconds,
        "to train alone": plan.baseline_seconds,
        "to distil": plan.student_seconds,
        "to deliver": design.costs.delivery[plan.side],
    }
    listed = ", ".join(f"{seconds:,.0f} s {what}" for what, seconds in parts.items() if seconds)
    return f"{seconds_text(plan.seconds)}: {listed}"
