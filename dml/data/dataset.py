"""From the `data` block of a recipe to checked, split and fingerprinted images."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dml import config, logs
from dml.data import identities, unlabelled
from dml.data.augment import Augmentation
from dml.data.holdout import held_out
from dml.data.images import Preprocessing, Shape
from dml.data.layouts import locate
from dml.data.seeds import stream
from dml.data.split import Split
from dml.data.subset import ConcatReader, Subset, Subsets
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

TEST_FRACTION = 0.2
LONGEST_DEFAULT_SIDE = 224


@dataclass(frozen=True)
class Dataset:
    """`spec` names every value. `fingerprint` follows content, labels and splits, not paths."""

    spec: config.Data
    classes: list[str]
    preprocessing: Preprocessing
    augmentation: Augmentation
    train: Split
    validation: Split
    test: Split | None
    fingerprint: str
    drew_test: bool  # whether the test images were held out of the training images
    unlabelled: Split | None
    unlabelled_digest: str | None

    @property
    def shape(self) -> Shape:
        return self.preprocessing.shape

    def splits(self) -> dict[str, Split]:
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split is not None}

    def probe(self) -> None:
        """Read an image of each split, to learn early that this machine cannot see them."""
        for split in (self.train, self.validation, self.test, self.unlabelled):
            if split is not None:
                split.read(np.zeros(1, int))


def prepare(spec: config.Data, seed: int, need_test: bool) -> Dataset:
    """Read and check the source, and make the splits that it lacks."""
    source, layout = locate(spec.source)
    augment = Augmentation.resolve(spec.augment, layout.augment)
    test = locate(spec.test)[0] if spec.test else None
    parts = layout.read(source)
    if "train" not in parts:
        raise InputError(f"{source} has no training images. Add a train split to it.")
    _classes(parts["train"], source)
    size, channels = _usual(parts["train"], spec)

    unseen = spec.hold_out == "identities"
    if spec.orientations > 1 and not unseen:
        raise InputError("data.orientations adds classes, so it needs data.hold_out=identities.")
    if spec.orientations > 1 and "flip" in augment.operations:
        logger.info(
            "Flips are off, since with data.orientations a mirrored image can be another class."
        )
        augment = augment.without_flips()

    def hold_out(name: str, fraction: float) -> Subsets:
        if unseen:
            return identities.hold_out(parts["train"], name, fraction, spec.template, seed)
        return _hold_out(parts["train"], name, fraction, seed)

    if test and test != source:
        parts["test"] = _for_testing(test, seed)
    drew_test = "test" not in parts and bool(need_test or layout.always_test or test)
    # A split that only some runs draw comes last, so that all runs of a seed validate alike.
    if drew_test and layout.always_test:
        parts |= hold_out("test", TEST_FRACTION)
    if "validation" not in parts:
        parts |= hold_out("validation", spec.validation)
    if drew_test and not layout.always_test:
        parts |= hold_out("test", TEST_FRACTION)
    preprocessing = Preprocessing((*size, channels), spec.resize or "stretch")
    if spec.orientations > 1:
        parts["train"] = identities.oriented(parts["train"], spec.orientations, preprocessing)
    classes = _classes(parts["train"], source)
    splits = {name: _split(name, parts, classes, preprocessing, spec) for name in parts}
    held = [part for name, part in parts.items() if name != "train"]
    others = (
        unlabelled.read(spec.unlabelled, preprocessing, held) if spec.unlabelled else (None,) * 3
    )
    resolved = {"source": source, "unlabelled": others[0], "test": test, "image_size": size}
    resolved |= {"resize": preprocessing.resize}
    resolved |= {"channels": channels, "augment": augment.to_recipe()}  # type: ignore[dict-item]
    return Dataset(
        spec=spec.model_copy(update=resolved),
        classes=classes,
        preprocessing=preprocessing,
        augmentation=augment,
        train=splits["train"],
        validation=splits["validation"],
        test=splits.get("test"),
        fingerprint=_fingerprint(parts, splits, classes),
        drew_test=drew_test,
        unlabelled=others[1],
        unlabelled_digest=others[2],
    )


def of_run(run: config.Config, fingerprint: str) -> Dataset:
    """The labelled images of a finished run, split as they were then."""
    spec = run.data.model_copy(update={"unlabelled": None})
    with logs.quiet():
        dataset = prepare(spec, run.split_seed, run.baseline)
    if dataset.fingerprint != fingerprint:
        raise InputError(f"The images in {spec.source} have changed since the run.")
    return dataset


def digest(source: str) -> str:
    """Follows a source's images and labels."""
    source, layout = locate(source)
    total = hashlib.sha256()
    with logs.quiet():
        parts = layout.read(source)
    for name, part in sorted(parts.items()):
        total.update(json.dumps([name, part.names.tolist()]).encode() + part.reader.digest())
    return total.hexdigest()[:32]


def splits_for(
    source: str, classes: Sequence[str], preprocessing: Preprocessing, seed: int, hold_out: str
) -> dict[str, Split]:
    """The splits of `source`, for a model of these `classes`."""
    raw = {"source": source, "hold_out": hold_out} | preprocessing.data_keys()
    with logs.quiet():
        dataset = prepare(config.Data.parse(raw), seed, False)
    if hold_out == "images" and dataset.classes != list(classes):
        raise InputError(
            f"{source} has other classes than the model, which has {format_list(classes)}."
        )
    return dataset.splits()


def labelled(source: str, classes: Sequence[str], preprocessing: Preprocessing, seed: int) -> Split:
    """The test split of `source`, or else all its images, for a model of `classes`."""
    source, _ = locate(source)
    part = _for_testing(source, seed)
    _require_known(part, classes, source)
    return Split(part, classes, preprocessing, budget=0)  # each image is read once


def _split(
    name: str, parts: Subsets, classes: list[str], preprocessing: Preprocessing, spec: config.Data
) -> Split:
    part, unseen = parts[name], spec.hold_out == "identities" and name != "train"
    if unseen:
        identities.check(part, name, parts["train"], spec.template)
    else:
        _require_known(part, classes, f"The {name} data")
    split = Split(part, np.unique(part.names).tolist() if unseen else classes, preprocessing)
    split.unseen, split.template = unseen, identities.templates(part, spec.template)
    return split


def _for_testing(source: str, seed: int) -> Subset:
    _, layout = locate(source)
    parts = layout.read(source)
    if layout.always_test:
        with logs.quiet():
            parts |= _hold_out(parts["train"], "test", TEST_FRACTION, seed)
    if "test" in parts:
        logger.info(f"Testing on the test split of {source}: {len(parts['test']):,} images.")
        return parts["test"]
    every = list(parts.values())
    part = Subset.whole(ConcatReader(every), np.concatenate([part.names for part in every]))
    logger.info(f"Testing on all {len(part):,} images of {source}.")
    return part


def _classes(train: Subset, source: str) -> list[str]:
    names = np.unique(train.names).tolist()
    if len(names) < 2:
        raise InputError(
            f"{source} has only one class, '{names[0]}', and training needs two or more. "
            "Give a folder that holds one folder per class, or arrays with several labels."
        )
    if all(name.removeprefix("-").isdecimal() for name in names):
        names.sort(key=int)
    return names


def _require_known(part: Subset, classes: Sequence[str], subject: str) -> None:
    if unseen := sorted(set(np.unique(part.names).tolist()) - set(classes)):
        raise InputError(
            f"{subject} has classes that training never saw: {format_list(unseen)}. "
            f"Remove them, or name them as in training ({format_list(classes)}). "
            "Unseen identities need data.hold_out=identities, or evaluation by --protocol."
        )


def _usual(train: Subset, spec: config.Data) -> tuple[tuple[int, int], Literal[1, 3]]:
    """The (height, width) and channels that were asked for, or else those of the images."""
    sizes = train.reader.sizes()
    median = np.median(sizes, axis=0)
    scale = min(1, LONGEST_DEFAULT_SIDE / median.max())
    height, width = spec.image_size or (max(1, round(side * scale)) for side in median)
    if (sizes != (height, width)).any():
        found = "mixed sizes" if (sizes != sizes[0]).any() else "{}x{}".format(*sizes[0])
        hint = "" if spec.image_size else " Choose another size with --image-size."
        logger.info(f"Resizing images from {found} to {height}x{width}.{hint}")
    return (height, width), spec.channels or (1 if train.reader.grey() else 3)


def _hold_out(train: Subset, name: str, fraction: float, seed: int) -> Subsets:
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


def _fingerprint(parts: Subsets, splits: dict[str, Split], classes: list[str]) -> str:
    readers = {id(part.reader): part.reader for part in parts.values()}  # made splits share theirs
    contents = {key: reader.digest() for key, reader in readers.items()}
    digest = hashlib.sha256(json.dumps(classes).encode())
    for name, part in sorted(parts.items()):
        digest.update(f"{name} {len(part)}".encode() + contents[id(part.reader)])
        digest.update(np.stack([part.rows, splits[name].labels]).astype("<i8").tobytes())
        if (template := splits[name].template) is not None:
            digest.update(template.tobytes())
    return digest.hexdigest()[:32]
