"""Turns the `data` block of a recipe into checked, split and fingerprinted images."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml import config, logs
from dml.data import identities, unlabelled
from dml.data.augment import Augmentation
from dml.data.defaults import PHOTO_PRESET, choose_defaults
from dml.data.holdout import held_out
from dml.data.images import Preprocessing, Shape
from dml.data.layouts import locate
from dml.data.seeds import stream
from dml.data.split import Split
from dml.data.subset import ConcatReader, Subset, Subsets
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

TEST_FRACTION = 0.2


@dataclass(frozen=True)
class Dataset:
    """The images of a run, and how the nets see them.

    Attributes:
        spec: The `data` block with every default filled in, and with absolute paths.
        classes: The training classes, in the order of their labels.
        preprocessing: Turns an image into the nets' input, in training and ever after.
        augmentation: The random changes to training images.
        train: The labelled training images.
        validation: The images on which the best step and peer are chosen.
        test: The images for the final scores, if there are any.
        fingerprint: A hash of the images, labels and splits. Paths play no part in it.
        drew_test: Whether the test images were held out of the training images.
        unlabelled: Further training images without labels, if there are any.
        unlabelled_digest: A hash of those.
    """

    spec: config.Data
    classes: list[str]
    preprocessing: Preprocessing
    augmentation: Augmentation
    train: Split
    validation: Split
    test: Split | None
    fingerprint: str
    drew_test: bool
    unlabelled: Split | None
    unlabelled_digest: str | None

    @property
    def shape(self) -> Shape:
        """The height, width and channels of the nets' input."""
        return self.preprocessing.shape

    def splits(self) -> dict[str, Split]:
        """Returns the labelled splits that exist, by name."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split is not None}

    @property
    def has_photos(self) -> bool:
        """Whether the images have the augmentation that photos get by default."""
        return self.augmentation.preset == PHOTO_PRESET

    def stored_side(self) -> float:
        """Returns the side of the square with as many pixels as a typical image shows the nets."""
        visible = self.train.stored_sizes() * self.train.visible_fractions()
        return float(np.sqrt(np.median(visible.prod(axis=1))))

    def size_for(self, side: float) -> tuple[int, int]:
        """Returns the size with the proportions of the nets' input and the area of a square."""
        height, width, _ = self.shape
        scale = side / (height * width) ** 0.5
        return round(height * scale), round(width * scale)

    def probe(self) -> None:
        """Reads an image of each split, to fail early on a machine that cannot see the files."""
        for split in (self.train, self.validation, self.test, self.unlabelled):
            if split is not None:
                split.read(np.zeros(1, int))


def prepare(
    spec: config.Data, seed: int, need_test: bool, photo_side: int | None = None
) -> Dataset:
    """Reads and checks the source, chooses its defaults, and makes the splits that it lacks.

    Args:
        spec: The `data` block.
        seed: Decides which images are held out.
        need_test: Whether to hold out a test split if the source has none.
        photo_side: The side that pretrained weights or a teacher were trained at, such as
            `IMAGENET_SIDE`. Photos then default to it, and not to a side that suits their number.

    Raises:
        InputError: The block or the data has a mistake.
    """
    source, layout = locate(spec.source)
    test_source = locate(spec.test)[0] if spec.test else None
    # Mistakes in the block should not wait for a long scan.
    Augmentation.resolve(spec.augment, layout.augment)
    if spec.orientations > 1 and spec.hold_out != "identities":
        raise InputError("data.orientations adds classes, so it needs data.hold_out=identities.")

    subsets = layout.read(source)
    if "train" not in subsets:
        raise InputError(f"{source} has no training images. Add a train split to it.")
    _classes(subsets["train"], source)
    preprocessing, augmentation = choose_defaults(
        spec, subsets["train"], layout.augment, photo_side
    )

    if test_source and test_source != source:
        subsets["test"] = _test_images(test_source, seed)
    drew_test = "test" not in subsets and bool(need_test or layout.always_test or test_source)
    # A split that only some runs draw comes last, so that all runs of a seed validate alike.
    if drew_test and layout.always_test:
        subsets |= _hold_out(subsets["train"], "test", TEST_FRACTION, spec, seed)
    if "validation" not in subsets:
        subsets |= _hold_out(subsets["train"], "validation", spec.validation, spec, seed)
    if drew_test and not layout.always_test:
        subsets |= _hold_out(subsets["train"], "test", TEST_FRACTION, spec, seed)
    if spec.orientations > 1:
        subsets["train"] = identities.oriented(subsets["train"], spec.orientations, preprocessing)
    classes = _classes(subsets["train"], source)
    splits = {name: _split(name, subsets, classes, preprocessing, spec) for name in subsets}

    unlabelled_source = unlabelled_split = unlabelled_digest = None
    if spec.unlabelled:
        evaluated = [subset for name, subset in subsets.items() if name != "train"]
        unlabelled_source, unlabelled_split, unlabelled_digest = unlabelled.read(
            spec.unlabelled, preprocessing, evaluated, spec.max_unlabelled
        )
    resolved = preprocessing.data_keys() | {
        "source": source,
        "test": test_source,
        "unlabelled": unlabelled_source,
        "augment": augmentation.to_recipe(),
    }
    return Dataset(
        spec=spec.model_copy(update=resolved),
        classes=classes,
        preprocessing=preprocessing,
        augmentation=augmentation,
        train=splits["train"],
        validation=splits["validation"],
        test=splits.get("test"),
        fingerprint=_fingerprint(subsets, splits, classes),
        drew_test=drew_test,
        unlabelled=unlabelled_split,
        unlabelled_digest=unlabelled_digest,
    )


def of_run(run: config.Config, fingerprint: str) -> Dataset:
    """Returns the labelled images of a stored run, split and prepared as they were then.

    Args:
        run: The run's resolved config.
        fingerprint: The fingerprint of its data, which must not have changed.
    """
    # A run that does not say how it resized dates from when all images were stretched.
    spec = run.data.model_copy(update={"unlabelled": None, "resize": run.data.resize or "stretch"})
    with logs.quiet():
        dataset = prepare(spec, run.split_seed, run.baseline)
    if dataset.fingerprint != fingerprint:
        raise InputError(f"The images in {spec.source} have changed since the run.")
    return dataset


def digest(source: str) -> str:
    """Returns a hash of a source's images and labels."""
    source, layout = locate(source)
    with logs.quiet():
        subsets = layout.read(source)
    total = hashlib.sha256()
    for name, subset in sorted(subsets.items()):
        total.update(json.dumps([name, subset.names.tolist()]).encode() + subset.reader.digest())
    return total.hexdigest()[:32]


def splits_for(
    source: str, classes: Sequence[str], preprocessing: Preprocessing, seed: int, hold_out: str
) -> dict[str, Split]:
    """Returns the splits of `source` by name, as a run of a trained model would have made them.

    Args:
        source: A path or a data set's name.
        classes: The model's classes, which the source must have unless identities are held out.
        preprocessing: The model's preprocessing.
        seed: The seed of the model's splits.
        hold_out: Whether its run held out "images" or "identities".
    """
    raw = {"source": source, "hold_out": hold_out, "augment": "none"} | preprocessing.data_keys()
    with logs.quiet():
        dataset = prepare(config.Data.parse(raw), seed, need_test=False)
    if hold_out == "images" and dataset.classes != list(classes):
        raise InputError(
            f"{source} has other classes than the model, which has {format_list(classes)}."
        )
    return dataset.splits()


def labelled(source: str, classes: Sequence[str], preprocessing: Preprocessing, seed: int) -> Split:
    """Returns the test split of `source`, or else all its images, to score a trained model on.

    The arguments are those of `splits_for`. The source may lack some of the model's classes.
    """
    source, _ = locate(source)
    subset = _test_images(source, seed)
    _require_known(subset, classes, source)
    return Split(subset, classes, preprocessing, budget=0)  # each image is read once


def _split(
    name: str, subsets: Subsets, classes: list[str], preprocessing: Preprocessing, spec: config.Data
) -> Split:
    """Checks the subset `name` against the training images, and makes a split of it."""
    subset = subsets[name]
    unseen = spec.hold_out == "identities" and name != "train"
    if unseen:
        identities.check(subset, name, subsets["train"], spec.template)
        classes = np.unique(subset.names).tolist()
    else:
        _require_known(subset, classes, f"The {name} data")
    split = Split(subset, classes, preprocessing)
    split.unseen, split.template = unseen, identities.templates(subset, spec.template)
    return split


def _test_images(source: str, seed: int) -> Subset:
    """Returns the test split of a source, or else all its images."""
    _, layout = locate(source)
    subsets = layout.read(source)
    if layout.always_test:
        with logs.quiet():
            subsets |= _hold_out_images(subsets["train"], "test", TEST_FRACTION, seed)
    if "test" in subsets:
        logger.info(f"Testing on the test split of {source}: {len(subsets['test']):,} images.")
        return subsets["test"]
    names = np.concatenate([subset.names for subset in subsets.values()])
    logger.info(f"Testing on all {len(names):,} images of {source}.")
    return Subset.whole(ConcatReader(list(subsets.values())), names)


def _classes(train: Subset, source: str) -> list[str]:
    """Returns the class names in the order of their labels, and refuses a single class."""
    names = np.unique(train.names).tolist()
    if len(names) < 2:
        raise InputError(
            f"{source} has only one class, '{names[0]}', and training needs two or more. "
            "Give a folder that holds one folder per class, or arrays with several labels."
        )
    if all(name.removeprefix("-").isdecimal() for name in names):
        names.sort(key=int)
    return names


def _require_known(subset: Subset, classes: Sequence[str], subject: str) -> None:
    if unseen := sorted(set(np.unique(subset.names).tolist()) - set(classes)):
        raise InputError(
            f"{subject} has classes that training never saw: {format_list(unseen)}. "
            f"Remove them, or name them as in training ({format_list(classes)}). "
            "Unseen identities need data.hold_out=identities, or evaluation by --protocol."
        )


def _hold_out(train: Subset, name: str, fraction: float, spec: config.Data, seed: int) -> Subsets:
    """Divides `train` into a smaller one and the split `name`, by images or by identities."""
    if spec.hold_out == "identities":
        return identities.hold_out(train, name, fraction, spec.template, seed)
    return _hold_out_images(train, name, fraction, seed)


def _hold_out_images(train: Subset, name: str, fraction: float, seed: int) -> Subsets:
    mask = held_out(train.names, fraction, stream(seed, name))
    if not mask.any():
        raise InputError(
            f"No class has a training image to spare for a {name} split. "
            f"Add images to the classes, or a {name} split to the data."
        )
    logger.info(
        f"The data has no {name} split, so {mask.sum():,} of {len(train):,} training images are "
        f"held out for it (stratified, seed {seed})."
    )
    return {"train": train.where(~mask), name: train.where(mask)}


def _fingerprint(subsets: Subsets, splits: dict[str, Split], classes: list[str]) -> str:
    """Hashes the images, labels and splits. Stored runs hold this value, so it must not change."""
    # Splits that were held out share a reader, which is hashed only once.
    readers = {id(subset.reader): subset.reader for subset in subsets.values()}
    contents = {key: reader.digest() for key, reader in readers.items()}
    total = hashlib.sha256(json.dumps(classes).encode())
    for name, subset in sorted(subsets.items()):
        total.update(f"{name} {len(subset)}".encode() + contents[id(subset.reader)])
        total.update(np.stack([subset.rows, splits[name].labels]).astype("<i8").tobytes())
        if (template := splits[name].template) is not None:
            total.update(template.tobytes())
    return total.hexdigest()[:32]
