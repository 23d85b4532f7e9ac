"""Runs the frozen student over all the images, and each teacher over as many as it has time for."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dml.data import Dataset, Split
from dml.data.batching.pool import Pool
from dml.data.subset import join
from dml.plan import Plan
from dml.system import clock
from dml.teachers import TeacherPass, TeacherSource
from dml.teachers.cohort import heads, priority, ridge
from dml.teachers.features import Features
from dml.teachers.sources.base import Description
from dml.training.teaching.frozen_student import FrozenStudent

logger = logging.getLogger(__name__)

MIN_SEEN = 32  # images, without which a teacher that had no time for them all is left out
DRAWN = 100  # unlabelled images, on which the names are compared with the other teachers
GRACE_SECONDS = 10  # past its time, in which it may still see those


class Rows:
    """All images of a data set in one order: training, unlabelled, validation and test.

    Attributes:
        images: The images.
        of: The rows of each of those four, which may be none.
        may_fit: Which rows are training or unlabelled images, [n].
        drawn: The rows of a random sample of the unlabelled images.
    """

    def __init__(self, dataset: Dataset) -> None:
        names = ("train", "unlabelled", "validation", "test")
        splits: list[Split | None] = [getattr(dataset, name) for name in names]
        joined = join([split.images for split in splits if split])
        self.images = Split(joined, [""], dataset.preprocessing, cached=False)
        ends = np.cumsum([len(split or ()) for split in splits])
        self.of = dict(zip(names, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        self.may_fit = np.arange(ends[-1]) < ends[1]
        self.drawn = np.random.default_rng(0).permutation(self.of["unlabelled"])[:DRAWN]


@dataclass(frozen=True)
class Backbone:
    """A frozen net, and what it made of the images.

    Attributes:
        source: Its teacher's block, or None for the frozen student.
        seen: Its embeddings of the images that it had time for.
        features: Its principal features of all images, of which the others' are predicted, [n, d].
        are_answers: Whether those are what it makes of the classes' names instead, [n, classes].
    """

    source: TeacherSource | None
    description: Description
    seen: Features
    features: np.ndarray
    are_answers: bool = False

    def head(self, lesson: heads.Lesson) -> ridge.Linear:
        """Returns its head for a lesson."""
        return lesson.head_for(self.features, self.are_answers)


def run_passes(
    plan: Plan,
    student: FrozenStudent,
    deadline: float,
    should_stop: Callable[[], bool],
    allow_code: bool,
    pool: Pool | None,
) -> tuple[Rows, Backbone, list[Backbone]]:
    """Returns the images, the frozen student, and the teachers from the smallest to the largest.

    Each teacher gets an equal part of the time that is left before the `clock.now` `deadline`, so
    what a fast one does not need goes to the slow ones.
    """
    rows, peer = Rows(plan.dataset), plan.peers[0]
    start = plan.inputs.get(f"the init of {plan.recipe.peers[0].name}")
    key = [peer.net, start, peer.image_size, plan.dataset.preprocessing.data_keys()]
    seen = Features(key if start and peer.pretrained else None, rows.images, pool)
    activity = f"Running the frozen {peer.net}"
    labelled = np.concatenate([rows.of[name] for name in ("train", "validation", "test")])

    def may_stop() -> bool:
        return should_stop() and bool(seen.is_known[labelled].all())

    seen.compute(student.opened, np.r_[labelled, rows.of["unlabelled"]], activity, may_stop)
    if not seen.is_known.all():  # it was stopped, and the rest take no part
        rows.may_fit &= seen.is_known
        rows.of["unlabelled"] = rows.of["unlabelled"][seen.is_known[rows.of["unlabelled"]]]
    features = ridge.principal(seen.values, np.flatnonzero(rows.may_fit))
    done = [Backbone(None, student.opened(), seen, features)]

    passes = [
        TeacherPass(source, plan.dataset, 0, allow_code, needs_classes=False, pool=pool)
        for source in plan.teachers
        if not should_stop()
    ]
    passes.sort(key=lambda work: work.description.parameters)
    for index, work in enumerate(passes):
        due = clock.now() + (deadline - clock.now()) / (len(passes) - index)
        due = due if work.source.is_pretrained else np.inf
        if backbone := _run_teacher(work, plan, rows, done, due, should_stop):
            done.append(backbone)
    return rows, done[0], done[1:]


def measured_rows(plan: Plan, rows: Rows) -> dict[str, np.ndarray]:
    """Returns the rows of each held-out split on which the teachers are measured."""
    limit = min((s.block.max_test_images or np.inf for s in plan.teachers), default=np.inf)
    splits = {name: split for name, split in plan.dataset.splits().items() if name != "train"}
    return {
        name: rows.of[name][split.sampled(int(min(limit, len(split))))]
        for name, split in splits.items()
    }


def _run_teacher(
    work: TeacherPass,
    plan: Plan,
    rows: Rows,
    faster: list[Backbone],
    due: float,
    should_stop: Callable[[], bool],
) -> Backbone | None:
    train, path, seen = plan.dataset.train, work.source.block.path, work.features(rows.images)
    others = np.hstack([backbone.features for backbone in faster])
    uncertainties = np.zeros(len(rows.of["unlabelled"]))
    if len(uncertainties):
        head = heads.from_labels(train.label_matrix(), rows.of["train"], plan.task).head(others)
        soft = plan.task.soft_labels(head(others[rows.of["unlabelled"]]))
        uncertainties = (soft * (1 - soft)).sum(axis=1)
    if work.source.block.about:  # on the hardest images alone, good names would look bad
        uncertainties[np.isin(rows.of["unlabelled"], rows.drawn)] = np.inf
    held_out = np.concatenate([np.zeros(0, int), *measured_rows(plan, rows).values()])
    order = priority.in_order(train.labels, rows.of["unlabelled"], uncertainties, held_out)
    total = np.sum(rows.may_fit)

    def has_enough() -> bool:
        return bool(np.sum(seen.is_known & rows.may_fit) >= min(MIN_SEEN, total))

    def is_over() -> bool:
        return should_stop() or clock.now() > due + (0 if has_enough() else GRACE_SECONDS)

    if not is_over():
        seen.compute(work.opened, order, f"Running {path}", is_over)
    if not has_enough():
        return None
    if (count := np.sum(seen.is_known & rows.may_fit)) < total:
        logger.info(f"{path} had time for {count:,} of the {total:,} images.")
    answers = work.source.named(seen.values[seen.is_known], plan.dataset.classes)
    if answers is None:
        features = ridge.principal(seen.values, np.flatnonzero(seen.is_known & rows.may_fit))
    else:
        features = np.zeros((len(others), answers.shape[1]), np.float32)
        features[seen.is_known] = answers - answers.mean(axis=1, keepdims=True)
    features = priority.completed(features, seen.is_known, rows.may_fit, others)
    return Backbone(work.source, work.description, seen, features, answers is not None)
