"""Chooses the size, channels, background and augmentation that a `data` block leaves open."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from dml import config
from dml.data.augment import Augmentation
from dml.data.dataset import Dataset
from dml.data.defaults.invariance import against_centre_crop, keeping_classes
from dml.data.defaults.photos import PHOTO_PRESET, are_photos
from dml.data.images.background import best_background
from dml.data.images.pixel_range import PixelRange, range_in_use
from dml.data.images.preprocessing import Preprocessing
from dml.data.subset import Subset

logger = logging.getLogger(__name__)

PLAIN_PRESET = "shift"  # never mirrors, so it is safe for any images
IMAGENET_SIDE = 224  # what pretrained weights were trained at, and the longest side of any default
# The side of the square that photos are cropped to, for up to so many training images. A few
# photos cannot teach a net fine detail, and the time of a step grows with the square of the side.
PHOTO_SIDES = {10_000: 96, 50_000: 128, 250_000: 160}
# Photos of up to these proportions are squeezed into a square. At the same cost, that was 1.6
# points better than their own proportions for DINOv2 on flowers, and 1 point for a MobileNet.
MAX_SQUEEZE = 1.6
SIDE_STEP = 8  # the sides of a whole photo are multiples of this, so that nets can halve them


def choose_defaults(
    spec: config.Data, train: Subset, layout_preset: str, photo_side: int | None
) -> tuple[Preprocessing, Augmentation]:
    """Decides how images are prepared and augmented. What `spec` sets always wins.

    The labels play no part here. `with_safe_defaults` checks the result against them.

    Args:
        train: The source's training images, before any are held out.
        layout_preset: The augmentation preset of the source's layout.
        photo_side: The least default side for photos, whose number may ask for a larger one.
    """
    all_set = spec.image_size and spec.resize and "preset" in spec.augment
    # Identities are matched on aligned crops, and a layout with its own preset knows its images.
    general = spec.hold_out == "images" and not spec.template and layout_preset == PLAIN_PRESET
    pixel_range = spec.pixel_range or (None if spec.version == 1 else _pixel_range(train))
    background = spec.background or ("white" if spec.version in (1, 2) else _background(train))
    photos = not all_set and general and are_photos(train, pixel_range, background)

    sizes = train.reader.sizes()
    default_size = _photo_size(sizes, photo_side) if photos else _median_size(sizes)
    channels = spec.channels or (1 if train.reader.grey() else 3)
    resize = spec.resize or ("crop" if photos else "stretch")
    preprocessing = Preprocessing(
        (*(spec.image_size or default_size), channels), resize, pixel_range, background
    )

    augmentation = Augmentation.resolve(spec.augment, PHOTO_PRESET if photos else layout_preset)
    if spec.orientations > 1 and augmentation != augmentation.without_flips():
        logger.info(
            "Flips are off, since with data.orientations a mirrored image can be another class."
        )
        augmentation = augmentation.without_flips()
    return preprocessing, augmentation


def _background(images: Subset) -> config.Background:
    """Returns the background on which transparent images show best, or white if there are none."""
    hidden = images.describe()["hidden"]
    if background := best_background(hidden):
        logger.info(
            f"Laying {np.isfinite(hidden[:, 0]).sum():,} of {len(images):,} images over "
            f"{background}, since they are partly transparent and show best on that. "
            "data.background changes it."
        )
    return background or "white"


def _pixel_range(train: Subset) -> PixelRange | None:
    if pixel_range := range_in_use(train.describe()["extremes"]):
        logger.info(
            "The images have more than 8 bits. Taking {:.10g} for black and {:.10g} for white, "
            "which data.pixel_range changes.".format(*pixel_range)
        )
    return pixel_range


def _photo_size(sizes: np.ndarray, side: int | None) -> tuple[int, int]:
    """Returns a square for photos of `sizes` [n, 2], which is no larger than a typical one."""
    side = min(max(side or 0, side_from_scratch(len(sizes))), int(np.median(sizes.min(axis=1))))
    return side, side


def side_from_scratch(images: int) -> int:
    """Returns the side that so many photos have by default, for a net from random weights."""
    return next((side for count, side in PHOTO_SIDES.items() if images <= count), IMAGENET_SIDE)


def whole_photo_size(sizes: np.ndarray, side: int) -> tuple[int, int]:
    """Returns a square or, if `sizes` [n, 2] are long, about its area in their proportions."""
    widening = np.sqrt(np.median(sizes[:, 1] / sizes[:, 0]))
    if max(widening, 1 / widening) ** 2 <= MAX_SQUEEZE:
        return side, side
    height, width = (SIDE_STEP * round(side * by / SIDE_STEP) for by in (1 / widening, widening))
    return (side, side) if height == width else (height, width)


def _median_size(sizes: np.ndarray) -> tuple[int, int]:
    """Returns the median of `sizes` [n, 2], scaled down to at most `IMAGENET_SIDE`."""
    median = np.median(sizes, axis=0)
    scale = min(1, IMAGENET_SIDE / median.max())
    height, width = (max(1, round(side * scale)) for side in median)
    return height, width


def _log_resizing(sizes: np.ndarray, preprocessing: Preprocessing, by_default: bool) -> None:
    """Says how images of `sizes` [n, 2] are resized, if they are."""
    height, width, _ = preprocessing.shape
    if (sizes == (height, width)).all():
        return
    before = "mixed sizes" if (sizes != sizes[0]).any() else "{}x{}".format(*sizes[0])
    verb = "Scaling and cropping" if preprocessing.resize == "crop" else "Resizing"
    hint = " Choose another size with --image-size." if by_default else ""
    logger.info(f"{verb} images from {before} to {height}x{width}.{hint}")


def with_safe_defaults(dataset: Dataset, asked: config.Data) -> Dataset:
    """Returns the data set with defaults that keep its classes, and says what was decided.

    It corrects those of `choose_defaults` after the splits are drawn, so that no held-out label has
    a say. What the user has `asked` for stays.
    """
    # The stages that a stored pipeline has still to begin must see the images as its others did.
    is_checked = dataset.spec.version not in (1, 2)
    is_cropped_by_default = (
        is_checked and dataset.preprocessing.resize == "crop" and not asked.resize
    )
    if is_cropped_by_default and (reason := against_centre_crop(dataset.train, dataset.classes)):
        logger.info(f"Photos are shown whole, since {reason}. data.resize changes that.")
        dataset = _shown_whole(dataset, asked.image_size)
    _log_resizing(dataset.train.images.sizes(), dataset.preprocessing, not asked.image_size)
    if not is_checked or "preset" in asked.augment or not dataset.has_photos:
        return dataset
    kept = keeping_classes(dataset.augmentation, dataset.train, dataset.classes, asked.augment)
    for reason in kept.reasons:
        logger.info(f"The augmentation has {reason}. data.augment changes that.")
    spec = dataset.spec.model_copy(update={"augment": kept.to_recipe()})
    return replace(dataset, spec=spec, augmentation=kept)


def _shown_whole(dataset: Dataset, size: tuple[int, int] | None) -> Dataset:
    """Stretches the photos to `size`, or else to `whole_photo_size`."""
    side, _, channels = dataset.shape
    size = size or whole_photo_size(dataset.train.images.sizes(), side)
    whole = replace(dataset.preprocessing, shape=(*size, channels), resize="stretch")
    as_whole = {split: split.prepared_as(whole) for split in dataset.splits().values()}
    splits: dict[str, Any] = {name: as_whole[split] for name, split in dataset.splits().items()}
    return replace(dataset, spec=dataset.spec.model_copy(update=whole.data_keys()), **splits)
