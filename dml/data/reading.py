"""Turns the `data` block of a recipe into checked, split and fingerprinted images."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dml import config
from dml.data import identities, unlabelled
from dml.data.augment import Augmentation
from dml.data.checks.balance import choose_balance
from dml.data.classes import is_multilabel, require_known, training_classes
from dml.data.dataset import Dataset, fingerprint
from dml.data.defaults.choice import IMAGENET_SIDE, choose_defaults, with_safe_defaults
from dml.data.groups.scenes import SceneFeatures
from dml.data.images.preprocessing import Preprocessing
from dml.data.sources.layouts import CLASS_FOLDERS, Located, locate
from dml.data.sources.layouts.manifest import measurable
from dml.data.split import Split
from dml.data.splitting.index import ImageIndex, source_digest
from dml.data.splitting.splitter import Splitter
from dml.data.subset import Subset, Subsets, join
from dml.data.versions import earlier_splits, version_1
from dml.data.versions.rules import TaskName, rules_of
from dml.errors import InputError
from dml.system import logs

logger = logging.getLogger(__name__)

VERSION = 3  # the `data.version` of a new run

Embed = Callable[[Dataset], list[SceneFeatures]]  # runs teachers on the training images


def prepare(
    spec: config.Data,
    seed: int,
    need_test: bool,
    photo_side: int | None = None,
    earlier: ImageIndex | None = None,
    inputs: Sequence[ImageIndex] = (),
    embed: Embed | None = None,
) -> Dataset:
    """Reads and checks the source, chooses its defaults, and makes the splits that it lacks.

    Args:
        seed: Decides which images are held out.
        need_test: Whether to hold out a test split if the source has none.
        photo_side: The side that pretrained weights or a teacher were trained at, such as
            `IMAGENET_SIDE`. Photos then default to it, and not to a side that suits their number.
        earlier: The index of a run. Its images keep their splits, and none are drawn.
        inputs: The index of each init and teacher, whose training images are not held out.
        embed: Runs teachers, whose features show which photos are of one scene.

    Raises:
        InputError: The block or the data has a mistake.
    """
    version = spec.version or VERSION
    spec = spec.model_copy(update={"version": version})
    if spec.task == "multilabel" and (spec.hold_out == "identities" or version < 3):
        key = "data.version" if version < 3 else "data.hold_out=identities"
        raise InputError(f"With {key}, an image has one class. Leave out that or --task.")
    task = "classify" if spec.hold_out == "identities" else spec.task
    located = locate(spec.source, version, spec.group, task)
    source, layout = located.source, located.layout
    test_source = locate(spec.test, version).source if spec.test else None
    # Mistakes in the block should not wait for a long scan.
    Augmentation.resolve(spec.augment, layout.augment)
    if spec.orientations > 1 and spec.hold_out != "identities":
        raise InputError("data.orientations adds classes, so it needs data.hold_out=identities.")
    if not spec.validation and (spec.hold_out == "identities" or version < 3):
        key = "data.version" if version < 3 else "data.hold_out=identities"
        raise InputError(f"With {key}, data.validation must be above 0.")

    stored = _read(located, version)
    classes = training_classes(_training_images(stored, source).names, source)
    preprocessing, augmentation = choose_defaults(spec, stored["train"], layout.augment, photo_side)
    if test_source and test_source != source:
        known = classes if spec.hold_out == "images" else ()
        task = "multilabel" if is_multilabel(stored["train"].names) else "classify"
        test_spec = config.Data(source=test_source, version=version, task=task, group=spec.group)
        stored["test"] = test_images(test_spec, seed, known)
    needs_test = "test" not in stored and bool(need_test or layout.always_test or test_source)
    resolved = {"source": source, "test": test_source, "augment": augmentation.to_recipe()}
    asked, spec = spec, spec.model_copy(update=preprocessing.data_keys() | resolved)

    def features() -> list[SceneFeatures]:
        unsplit = {"train": Split(stored["train"], classes, preprocessing)}
        return embed(_dataset(spec, located, augmentation, unsplit)) if embed else []

    sides = None
    if version < 3:
        subsets, drawn = earlier_splits.split(stored, spec, seed, needs_test, earlier, located)
    else:
        if earlier and earlier.sides and earlier.sides.source == source_digest(stored):
            sides = earlier.sides
        elif earlier:
            sides = Splitter(stored, spec, preprocessing, seed).as_before(earlier, located.root)
        else:
            sides = Splitter(stored, spec, preprocessing, seed, inputs).drawn(needs_test, features)
        subsets, drawn = sides.applied_to(stored)

    splits = _checked_splits(subsets, spec, preprocessing)
    spec = spec.model_copy(update={"balance": choose_balance(spec, subsets, "test" in drawn)})
    dataset = _dataset(spec, located, augmentation, splits)
    dataset = replace(dataset, subsets=subsets, drawn=tuple(drawn), sides=sides)
    return _with_unlabelled(with_safe_defaults(dataset, asked), subsets, stored["train"])


def as_stored(source: str, unlabelled_source: str | None, task: TaskName | None = None) -> Dataset:
    """Returns all images of a source in its own splits, even those that training would refuse.

    The classes are those of all splits, and no unlabelled image is left out for being a copy.
    """
    located = locate(source, VERSION, task=task)
    spec = config.Data(source=located.source, unlabelled=unlabelled_source, version=VERSION)
    stored = located.read()
    train = _training_images(stored, located.source)
    classes = training_classes(join(list(stored.values())).names, located.source)
    preprocessing, augmentation = choose_defaults(spec, train, located.layout.augment, None)
    splits = {name: Split(subset, classes, preprocessing) for name, subset in stored.items()}
    dataset = _dataset(spec, located, augmentation, splits)
    asked = config.Data(augment={"preset": "none"})  # so that no augmentation is probed
    return _with_unlabelled(with_safe_defaults(dataset, asked), {}, train)


def without_labels(images: Subset, source: str) -> Dataset:
    """Returns images that have no classes as the training split of a data set, for a backbone.

    They are shown whole, since there are no labels by which a crop could be found safe.
    """
    spec = config.Data(source=source, version=VERSION, resize="stretch")
    located = Located(source, CLASS_FOLDERS, source, rules_of(VERSION))
    preprocessing, augmentation = choose_defaults(spec, images, "shift", IMAGENET_SIDE)
    return _dataset(spec, located, augmentation, {"train": Split(images, [""], preprocessing)})


def only_unlabelled(spec: config.Data) -> Dataset:
    """Does as `without_labels` for the `unlabelled` images, less any copies of the `test` ones."""
    spec = spec.model_copy(update={"version": VERSION})
    held_out = {}
    if spec.test:
        held_out["test"] = test_images(config.Data(source=spec.test, version=VERSION), 0, ())
    source, images = unlabelled.read(spec, Preprocessing((1, 1, 3)), held_out, None)
    return without_labels(images, source)


def test_images(spec: config.Data, seed: int, classes: Sequence[str]) -> Subset:
    """Returns the test split of a source, or else all its images.

    Args:
        spec: The source, with its version, task and group column. It need not have that column.
        seed: Draws the test split of a data set that always has one drawn.
        classes: The model's classes, by which a label such as `Daisy` is read as `daisy`.
    """
    source, ungrouped = spec.source, spec.model_copy(update={"group": None})
    try:
        located = locate(source, spec.version, spec.group, spec.task)
        subsets = _read(located, spec.version, classes)
    except InputError:
        if not spec.group:
            raise
        return test_images(ungrouped, seed, classes)
    if located.layout.always_test:
        with logs.quiet():
            subsets = prepare(ungrouped, seed, need_test=True).subsets
    if "test" in subsets:
        logger.info(f"Testing on the test split of {source}: {len(subsets['test']):,} images.")
        return subsets["test"]
    everything = measurable(join(list(subsets.values())), source)
    logger.info(f"Testing on all {len(everything):,} images of {source}.")
    return everything


def _read(located: Located, version: int | None, classes: Sequence[str] = ()) -> Subsets:
    subsets = located.read(classes)
    if version == 1:
        return {name: version_1.as_it_was_read(subset) for name, subset in subsets.items()}
    return subsets


def _training_images(stored: Subsets, source: str) -> Subset:
    if "train" not in stored:
        raise InputError(f"{source} has no training images. Add a train split to it.")
    return stored["train"]


def _checked_splits(
    subsets: Subsets, spec: config.Data, preprocessing: Preprocessing
) -> dict[str, Split]:
    """Checks the held-out images against the training images, and makes a split of each subset."""
    train = subsets["train"]
    if spec.orientations > 1:
        train = identities.oriented(train, spec.orientations, preprocessing)
    classes, splits = training_classes(train.names, spec.source), {}
    for name, subset in (subsets | {"train": train}).items():
        unseen = spec.hold_out == "identities" and name != "train"
        if unseen:
            identities.check(subset, name, train, spec.template)
        else:
            require_known(subset.names, classes, f"The {name} data")
        own = np.unique(subset.names).tolist() if unseen else classes
        template = identities.templates(subset, spec.template)
        splits[name] = Split(subset, own, preprocessing, unseen=unseen, template=template)
    return splits


def _dataset(
    spec: config.Data, located: Located, augmentation: Augmentation, splits: dict[str, Split]
) -> Dataset:
    """Makes a data set of labelled splits."""
    train, validation, test = splits["train"], splits.get("validation"), splits.get("test")
    subsets = {name: split.images for name, split in splits.items()}
    return Dataset(
        spec, augmentation, train, validation, test, fingerprint(splits), located, subsets
    )


def _with_unlabelled(dataset: Dataset, labelled: Subsets, stored_train: Subset) -> Dataset:
    """Adds the unlabelled images, but no copies of the held-out splits among `labelled`."""
    blank_rows = stored_train.blank_rows
    if not dataset.spec.unlabelled:
        if blank_rows:
            logger.info(
                f"{len(blank_rows):,} rows of {dataset.spec.source} have no label. dml distil "
                "learns from them, and so does dml train if that is --unlabelled too."
            )
        return dataset
    source, images = unlabelled.read(dataset.spec, dataset.preprocessing, labelled, blank_rows)
    spec = dataset.spec.model_copy(update={"unlabelled": source})
    return replace(dataset, spec=spec, unlabelled=Split(images, [""], dataset.preprocessing))
