"""Settles every choice of `dml distil`: it finds the nets, measures, and allocates the time."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from dml import data, teachers
from dml.config import Data, Teacher
from dml.data import Dataset
from dml.data.classes import is_multilabel
from dml.distiller import costs, held_out
from dml.distiller.allocation import (
    DEFAULT_SECONDS,
    Allocation,
    Constraints,
    Costs,
    ImageCounts,
    allocate,
    teachers_pay,
)
from dml.distiller.candidates import fine_tuning_of
from dml.distiller.costs import Devices
from dml.distiller.request import Request
from dml.distiller.start import Earlier, Start
from dml.distiller.students import Student, StudentSearch
from dml.distiller.timing import Trial
from dml.errors import InputError
from dml.launch import Setup
from dml.nets import find, hub
from dml.nets.hub.siglip import is_siglip
from dml.plan.inputs import Fetch
from dml.system import hardware, logs
from dml.teachers import TeacherSource
from dml.teachers.sources.backbone import SECOND_BACKBONE
from dml.teachers.sources.image_text import DEFAULT_ABOUT, DEFAULT_IMAGE_TEXT
from dml.training import devices

logger = logging.getLogger(__name__)

# No more unlabelled images than this are even looked at, for each second of a core. The search for
# copies among 46,000 thumbnails would take a quarter of 90 seconds.
UNLABELLED_PER_SECOND = 25


@dataclass(frozen=True)
class Design:
    """All that `dml distil` has chosen.

    Attributes:
        spec: The `data` block as the user gave it, with the splits that are to be drawn.
        dataset: The data, at its default image size.
        start: The earlier model that the first student goes on from, if any.
        copies: How often the student's stage trains each of `students`.
        backbones: The blocks of the teachers that form the cohort.
        other_teachers: The blocks of those that the students learn from as they are.
        devices: Those that will do the work.
    """

    request: Request
    spec: Data
    dataset: Dataset
    students: list[Student]
    start: Start | None
    copies: int
    backbones: list[Teacher]
    other_teachers: list[Teacher]
    costs: Costs
    allocation: Allocation
    devices: Devices
    trains_in_bfloat16: bool

    @property
    def image_size(self) -> tuple[int, int]:
        """The height and width of the students' images."""
        return self.spec.image_size or self.dataset.size_for(self.allocation.side)

    @property
    def max_unlabelled(self) -> int | None:
        """How many of the unlabelled images there is time for, if not all."""
        fewer = _if_fewer(self.allocation.unlabelled, self.dataset.unlabelled)
        return fewer or self.spec.max_unlabelled


def make_design(
    request: Request, setup: Setup, fetch: Fetch, began: float, earlier: Earlier
) -> Design:
    """Measures the teachers and the nets on this machine, and chooses.

    `fetch` downloads a teacher that lies elsewhere than in a folder.

    Raises:
        InputError: No net keeps to the limits, the time is too short, or an input cannot work.
    """
    for net in request.nets:  # a mistake should not wait for a long scan
        find(net, (32, 32))
    if request.data_block.hold_out == "identities":
        raise InputError("dml distil makes classifiers. For held-out identities, use dml train.")
    start = earlier.start
    sources = [earlier.as_before(each) for each in find_teachers(request, fetch)]
    indices = [each.training_images() for each in sources] + [start.images if start else None]
    seen, asked = list(filter(None, indices)), earlier.data_block(request.data_block)
    is_on_a_cluster = (workers := setup.ray_workers()) and workers.address
    is_on_cores = not (is_on_a_cluster or hardware.has_nvidia_driver())
    if request.time and is_on_cores and not asked.max_unlabelled:
        most = round(UNLABELLED_PER_SECOND * hardware.cores() * request.time)
        asked = asked.model_copy(update={"max_unlabelled": most})
    # Several nets are chosen among, and another teacher is measured, on held-out images.
    needs_splits = len(set(request.nets)) > 1 or not all(each.is_pretrained for each in sources)
    spec, dataset = _read(asked, request.split_seed, needs_splits or not request.pretrained, seen)
    for each in sources:  # refuses a named class that has no label, before the folder is marked
        if each.block.about:
            each.with_defaults(dataset)
    devices.set_up(hardware.cores(), setup.gpus_here)
    search = StudentSearch(dataset, request.limits, request.pretrained, bool(spec.image_size))
    students = [search.best_fitting(net) for net in request.nets] or [search.best_fitting(None)]
    if not (students[0].init or students[0].is_pretrained):  # its frozen form says nothing of it
        spec, dataset = _read(asked, request.split_seed, True, seen)
    if start and start.card.net != students[0].net:
        logger.info(
            f"{start.model} is a {start.card.net}, so the {students[0].net} that suits these "
            "limits starts anew. To go on from it, name that net with --nets."
        )
        start = None
    sides = search.shared_sides(students)

    seconds = 0 if "precision" in request.settings else request.time or DEFAULT_SECONDS
    trial = Trial(dataset, students, sources, request.split_seed, setup.allow_code, seconds)
    measured, used, trains_in_bfloat16 = costs.measure(trial, setup, sides, request.limits, began)
    limits = Constraints(
        seconds=request.time,
        copies=1 if sources or len(students) > 1 else 2,  # mutual learning takes two
        usual_side=max(student.usual_side(dataset.stored_side()) for student in students),
        enough_images=max(fine_tuning_of(s.net, s.init).enough_images for s in students),
        devices=used.multiple,
    )
    allocation = allocate(measured, limits, counts := count_images(dataset))
    is_asked_for = request.teacher or request.has_names
    if not (is_asked_for or teachers_pay(allocation, counts.train, len(dataset.classes))):
        sources, measured = [], replace(measured, backbones=())
        allocation = allocate(measured, limits, replace(counts, unlabelled=0))
    sample = {"views": 1, "max_test_images": _if_fewer(allocation.test, dataset.test)}
    pairs = zip((each for each in sources if each.is_pretrained), allocation.backbones, strict=True)
    backbones = [
        each.at_side(work.side, dataset)
        .with_keys(
            **sample, groups=each.block.groups if earlier.groups(each, work.groups) else False
        )
        .block
        for each, work in pairs
    ]
    others = [each.with_keys(**sample).block for each in sources if not each.is_pretrained]
    return Design(
        request,
        spec,
        dataset,
        students,
        start,
        limits.copies,
        backbones,
        others,
        measured,
        allocation,
        used,
        trains_in_bfloat16,
    )


def count_images(dataset: Dataset) -> ImageCounts:
    """Returns what `allocate` must know of the data."""
    has_named_groups = dataset.spec.group or dataset.subsets["train"].group_names is not None
    groups = dataset.drawn and not has_named_groups and dataset.may_show_scenes
    return ImageCounts(
        train=len(dataset.train),
        validation=len(dataset.validation or ()),
        test=len(dataset.test or ()),
        unlabelled=len(dataset.unlabelled or ()),
        grouped=sum(len(dataset.splits()[n]) for n in ("train", *dataset.drawn)) if groups else 0,
    )


def _read(
    spec: Data, seed: int, needs_splits: bool, earlier: list[data.ImageIndex]
) -> tuple[Data, Dataset]:
    """Returns the `data` block with the splits that suit the number of labels, and its images."""
    with logs.quiet():  # the stages say it, for the size that they use
        train = data.locate(spec.source, spec.version, spec.group, spec.task).read().get("train")
        if train:  # else `prepare` names the fault
            needs_splits |= is_multilabel(train.names)  # for its thresholds
            spec = held_out.with_splits(spec, train, needs_splits, earlier)
            if train.blank_rows and not spec.unlabelled:
                spec = spec.model_copy(update={"unlabelled": spec.source})
        return spec, data.prepare(spec, seed, need_test=False, inputs=earlier)


def find_teachers(request: Request, fetch: Fetch) -> list[TeacherSource]:
    """Returns teachers that exist, having downloaded them if need be.

    With class names, a SigLIP among them reads those. If there is none, the default one is added.
    """
    found, models = [], request.teachers
    named = [m for m in request.teacher if request.has_names and hub.is_hub_name(m)]
    readers = list(filter(is_siglip, named))
    if request.has_names and not readers:
        models, readers = [*models, DEFAULT_IMAGE_TEXT], [DEFAULT_IMAGE_TEXT]
    names = {"about": request.about or DEFAULT_ABOUT, "descriptions": request.classes}
    for index, model in enumerate(models):
        keys: dict[str, Any] = names | {"groups": False} if model in readers else {}
        try:
            teacher = teachers.resolve(Teacher(path=fetch(model), name=f"teacher-{index}", **keys))
            teacher.digest()
            found.append(teacher)
        except hub.Unavailable as error:
            if model in readers:
                raise
            if request.teacher or model != SECOND_BACKBONE:
                raise InputError(
                    f"{error} Or give --teacher none, for mutual learning alone."
                ) from error
            logger.warning(f"The second teacher is left out. {error}")
    return found


def _if_fewer(count: int, split: data.Split | None) -> int | None:
    return count if count < len(split or ()) else None
