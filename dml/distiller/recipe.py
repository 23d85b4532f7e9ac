"""Writes a design down as a pipeline, with the settings that students are trained by."""

import math
from typing import Any

from dml.config import Config, Teacher, overrides
from dml.config.quantities import seconds_text
from dml.config.schema import LENGTH_KEYS
from dml.data.augment import Augmentation
from dml.data.defaults.invariance import keeping_classes
from dml.distiller.allocation import BATCH_SIZE, MIN_LABELS_TO_JOIN, batch_factor
from dml.distiller.candidates import fine_tuning_of, optimizer_of
from dml.distiller.design import Design
from dml.nets.base import FEW_IMAGES, KEPT_START, SHORT_RUN_OPTIMIZER
from dml.teachers.sources import cohort
from dml.training.teaching.results import ALONE

TEACHING_STAGE, BASELINE_STAGE = "teachers", "alone"
SECOND_ROUND, STUDENT_STAGE = "second_round", "student"
# These are about learning from others, which the net alone must not do.
_STUDENT_ONLY = ("mutual", "distill", "teacher_must_beat", "shared_stages", "unlabelled_ratio")

UNLABELLED_RATIOS = (1, 3, 7, 15)  # which fill a batch
LABEL_EMPHASIS = 1.5  # how much more often a labelled image is seen than an unlabelled one
DISTILL = {"kl": {"temperature": 2, "weight": 2}, "embedding": {"weight": 4}}
# These go over the augmentation that the data has by default.
# TrivialAugment added nothing on flowers, and cost 5 points on groceries, whose colours matter.
PHOTO_AUGMENTATION = {"crop": 0.3, "jitter": 0.1}
LIGHT_CROP, LIGHT_EPOCHS = 0.5, 10  # for a student with no more epochs
OTHER_AUGMENTATION = {"rotate": 10, "scale": 0.15, "shear": 10}
SHORT_RUN_IMAGES = 20_000
IMAGES_TO_UNFREEZE = 1_000_000  # that a student must see, before all of it is trained


def pipeline_of(design: Design) -> dict[str, Any]:
    """Returns the keys and values of the pipeline file."""
    request, allocation = design.request, design.allocation
    stages = {TEACHING_STAGE: {"teach": _teaching(design, allocation.teaching_seconds)}}
    delivery = {"model": STUDENT_STAGE, "frozen": TEACHING_STAGE}
    if allocation.baseline_seconds:
        is_few = _has_few(design, len(design.dataset.train))
        alone = _peers(design, f"{TEACHING_STAGE}:{ALONE}" if is_few else None)
        baseline: dict[str, Any] = {"peers": alone, "time": _time(allocation.baseline_seconds)}
        baseline |= {"mutual": {}} | ({"keep_start": KEPT_START} if is_few else {})
        stages[BASELINE_STAGE], delivery["baseline"] = {"train": baseline}, BASELINE_STAGE
    if allocation.second_round_seconds:
        stages[SECOND_ROUND] = {"teach": _teaching(design, allocation.second_round_seconds)}
        stages[SECOND_ROUND]["teach"]["teachers"].append(
            {"path": BASELINE_STAGE, "name": "fine-tuned"}
        )
    student = _student(design)
    stages[STUDENT_STAGE] = {"distil" if "teachers" in student else "train": student}
    if design.start and design.start.folder:
        delivery["earlier"] = design.start.folder
    stages["deliver"] = {"deliver": delivery | request.limits.model_dump(exclude_none=True)}
    pipeline = {
        "data": _data(design),
        "seed": request.seed,
        "batch_size": _batch_size(_images_in_a_step(design), design),
        "init": "random",  # a student that has weights names them
        "optimizer": SHORT_RUN_OPTIMIZER,
        "select": "last",  # the rate ends at zero, and a few validation images would choose badly
        **({"precision": "bfloat16"} if design.trains_in_bfloat16 else {}),
        "stages": stages,
    }
    for key, value in request.settings.items():
        for place in _places(pipeline, key, design):
            pipeline = overrides.assign(pipeline, place, value)
    return pipeline


def _teaching(design: Design, seconds: float) -> dict[str, Any]:
    """Returns a `teach` block. Unlabelled images need a second model, so it has every student."""
    peers = [_set_only({"net": each.net, "init": each.init}) for each in design.students]
    block = {"peers": design.copies * peers, "time": _time(seconds)}
    if design.backbones:
        return block | {"teachers": list(map(_block, design.backbones))} | _unlabelled(design)
    return block | ({} if design.other_teachers else _unlabelled(design))


def _student(design: Design) -> dict[str, Any]:
    allocation, dataset = design.allocation, design.dataset
    is_few = _has_few(design, len(dataset.train) + allocation.unlabelled)
    goes_on = allocation.baseline_seconds and len(dataset.train) >= MIN_LABELS_TO_JOIN
    ratio = _unlabelled_ratio(design) if allocation.unlabelled else 0
    start = TEACHING_STAGE if is_few else BASELINE_STAGE if goes_on else None
    peers = _peers(design, start, ratio)
    if design.start:
        peers[0]["init"] = design.start.model
    peers += (design.copies - 1) * _peers(design, None, ratio)  # a copy must start apart, to differ
    block = {"peers": peers, "time": _time(allocation.student_seconds)} | _unlabelled(design)
    block |= {"keep_start": KEPT_START} if is_few and len(peers) == 1 else {}
    teachers = list(map(_block, design.other_teachers))
    if _has_cohort(design):
        stage = SECOND_ROUND if allocation.second_round_seconds else TEACHING_STAGE
        sample = {"max_test_images": design.backbones and design.backbones[0].max_test_images}
        teachers.insert(
            0, _set_only({"path": f"{stage}:{cohort.MEMBER}", "name": cohort.MEMBER} | sample)
        )
    if teachers:
        block |= {"teachers": teachers, "distill": DISTILL}
    if len(peers) > 1:  # they step together, as their time was planned
        block["mutual"] = Config.model_fields["mutual"].default
    can_be_gated = len(teachers) == 1 and dataset.validation and allocation.baseline_seconds
    if can_be_gated and not allocation.second_round_seconds:
        block["teacher_must_beat"] = BASELINE_STAGE
    if ratio:
        block["batch_size"] = _batch_size(_images_in_a_step(design, ratio) // (1 + ratio), design)
        block["unlabelled_ratio"] = ratio
    return block


def _has_cohort(design: Design) -> bool:
    """Without teachers, the frozen net is the cohort, since it learns from unlabelled images too.

    Students that could not hear it fell 5 points behind it on flowers.
    """
    can_teach_itself = design.allocation.unlabelled and design.students[0].is_pretrained
    return bool(design.backbones or (can_teach_itself and not design.other_teachers))


def _unlabelled_ratio(design: Design) -> int:
    """Without a teacher's answers, nothing but the labels keeps the peers on course."""
    if "batch_size" in design.request.settings or not (
        design.other_teachers or _has_cohort(design)
    ):
        return 1
    most = design.allocation.unlabelled / len(design.dataset.train) / LABEL_EMPHASIS
    return min(UNLABELLED_RATIOS, key=lambda ratio: abs(math.log(ratio / most)))


def _has_few(design: Design, images: int) -> bool:
    """Returns whether a stage with so many images should stay close to the frozen student."""
    return images < FEW_IMAGES and len(design.students) == 1 and design.students[0].is_pretrained


def _unlabelled(design: Design) -> dict[str, Any]:
    keys = {"unlabelled": design.spec.unlabelled, "max_unlabelled": design.max_unlabelled}
    return {"data": _set_only(keys)} if design.allocation.unlabelled else {}


def _block(teacher: Teacher) -> dict[str, Any]:
    return teacher.model_dump(mode="json", exclude_none=True)


def _time(seconds: float) -> str:
    return seconds_text(math.ceil(seconds))


def augmentation_of(design: Design) -> Augmentation:
    """Returns the data's own augmentation, changed for a fine-tune unless a preset was named.

    Whatever would lose the class is taken back, with its reason.
    """
    dataset = design.dataset
    own, asked = dataset.augmentation, design.spec.augment
    if "preset" in asked:
        return own
    if dataset.has_photos:
        images = len(dataset.train) + design.allocation.unlabelled
        is_short = design.allocation.student_images <= LIGHT_EPOCHS * images
        block, fixed = PHOTO_AUGMENTATION | ({"crop": LIGHT_CROP} if is_short else {}), {*asked}
    else:
        block, fixed = own.to_recipe() | OTHER_AUGMENTATION, {*asked, *own.operations}
        if dataset.shape[2] > 1:  # colour thumbnails are mostly of photos, and the probe checks it
            block["flip"] = True
    stronger = Augmentation.resolve(block | asked, own.preset)
    return keeping_classes(stronger, dataset.train, dataset.classes, fixed)


def _data(design: Design) -> dict[str, Any]:
    """Returns the `data` block, with all that was decided from the images, for every stage."""
    asked, decided = design.spec, design.dataset.spec
    block = asked.model_dump(
        mode="json", exclude_unset=True, exclude={"unlabelled", "max_unlabelled"}
    )
    augmentation = augmentation_of(design)
    of_preset = Augmentation.resolve({}, augmentation.preset).to_recipe()
    changes = {k: v for k, v in augmentation.to_recipe().items() if v != of_preset[k]}
    block |= {
        "image_size": "{}x{}".format(*design.image_size),
        "resize": decided.resize,
        "channels": decided.channels,
        "background": decided.background,
        "augment": {"preset": augmentation.preset} | changes,
    }
    return {key: value for key, value in block.items() if value is not None}


def _peers(design: Design, model: str | None, ratio: int = 0) -> list[dict[str, Any]]:
    """Returns a block for each student. The first starts from `model`, if it is pretrained."""
    may_freeze = design.allocation.student_images < IMAGES_TO_UNFREEZE
    blocks: list[dict[str, Any]] = []
    classes = len(design.dataset.classes)
    for student in design.students:
        start = model if student.is_pretrained and not blocks else None
        optimizer = optimizer_of(student.net, student.init, may_freeze, classes)
        if (factor := _batch_factor(design, ratio)) > 1:
            rate = fine_tuning_of(student.net, student.init).rate_for(classes)
            optimizer["learning_rate"] = round(rate * factor**0.5, 6)
        block = {"net": student.net, "init": start or student.init, "optimizer": optimizer}
        blocks.append(_set_only(block))
    return blocks


def _images_in_a_step(design: Design, ratio: int = 0) -> int:
    """A short run gains more from twice the steps than it loses in speed."""
    is_short = design.allocation.student_images < SHORT_RUN_IMAGES
    return BATCH_SIZE // 2 if is_short else BATCH_SIZE * _batch_factor(design, ratio)


def _batch_factor(design: Design, ratio: int) -> int:
    """A step can hold only the labelled images, and `ratio` unlabelled ones for each."""
    most = min(design.devices.multiple, len(design.dataset.train) * (1 + ratio) // BATCH_SIZE)
    is_free = "batch_size" not in design.request.settings
    return batch_factor(most, design.allocation.student_images) if is_free else 1


def _batch_size(wanted: int, design: Design) -> int:
    """Returns the nearest size that the images fill, and that the devices can share evenly."""
    towers = design.devices.towers
    return max(min(wanted, len(design.dataset.train)) // towers, 1) * towers


def _set_only(block: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in block.items() if value}


def _places(pipeline: dict[str, Any], key: str, design: Design) -> list[str]:
    """Returns the dotted keys in the pipeline that stand for a recipe's key.

    A key under `stages` is set as it is. Any other goes to both stages that train, so that the
    student and the net alone stay comparable. The keys of `data` are already in the design.
    """
    blocks = {
        f"stages.{name}.{kind}": keys
        for name, stage in pipeline["stages"].items()
        for kind, keys in stage.items()
    }
    stages = {place: keys for place, keys in blocks.items() if place.endswith(("train", "distil"))}
    *_, student = stages
    block, *rest = key.replace("[", ".").replace("]", "").split(".")
    if block == "stages" and rest[:1] == [BASELINE_STAGE] and BASELINE_STAGE not in pipeline[block]:
        return []  # there is no time for it, or nothing to compare it on
    if block == "teachers" and rest:  # they count as they were named, wherever each has gone
        return [
            ".".join([place, block, str(index), *rest[1:]])
            for place, keys in blocks.items()
            for index, teacher in enumerate(keys.get(block, []))
            if teacher["name"] == f"teacher-{rest[0]}"
        ] or [f"{student}.{key}"]
    if key == "data.max_unlabelled":
        return [f"{place}.{key}" for place, keys in blocks.items() if "data" in keys]
    if block in _STUDENT_ONLY:
        return [f"{student}.{key}"]
    if block == "data":
        return []
    if block == "peers":  # the student may have a second peer, which the net alone lacks
        is_shared = rest[0] in map(str, range(len(design.students)))
        return [f"{stage}.{key}" for stage in (stages if is_shared else [student])]
    places = [] if block in LENGTH_KEYS else [key]
    for stage, keys in stages.items():
        if block in keys or block in LENGTH_KEYS:
            places.append(f"{stage}.{key}")
        if block == "optimizer" and rest:  # a peer's own value would outrank the run's
            own = (n for n, peer in enumerate(keys["peers"]) if rest[0] in peer.get(block, {}))
            places += [f"{stage}.peers.{index}.{key}" for index in own]
    return places
