"""`Dataset`: the images of a run in their splits, and how the nets see them."""

import functools
import hashlib
import json
from dataclasses import dataclass, replace

import numpy as np

from dml import config
from dml.data.augment import Augmentation
from dml.data.checks import data_warnings
from dml.data.defaults.photos import MAX_SMALL_SIDE, PHOTO_PRESET, are_photos
from dml.data.images.preprocessing import Preprocessing, Shape
from dml.data.sources.layouts import Located
from dml.data.split import Split
from dml.data.splitting.index import ImageIndex, Sides
from dml.data.subset import Subset, Subsets

SAMPLED_IMAGES = 28


@dataclass(frozen=True)
class Dataset:
    """The images of a run, and how the nets see them.

    Attributes:
        spec: The `data` block with every default filled in, and with absolute paths.
        validation: The images on which the best step and peer are chosen, if there are any.
        test: The images for the final scores, if there are any.
        fingerprint: A hash of the images, labels and splits. Paths play no part in it.
        subsets: The labelled images of each split as they are stored, without turned copies.
        drawn: The names of the splits that were held out of the training images.
        sides: What became of each image of the source. Data versions before 3 have none.
    """

    spec: config.Data
    augmentation: Augmentation
    train: Split
    validation: Split | None
    test: Split | None
    fingerprint: str
    located: Located
    subsets: Subsets
    drawn: tuple[str, ...] = ()
    sides: Sides | None = None
    unlabelled: Split | None = None

    @functools.cached_property
    def classes(self) -> list[str]:
        """The training classes, in the order of their labels."""
        return list(self.train.classes)

    @property
    def preprocessing(self) -> Preprocessing:
        """What turns an image into the nets' input, in training and ever after."""
        return self.train.preprocessing

    @property
    def unlabelled_digest(self) -> str | None:
        """A hash of the unlabelled images, by which a resumed run notices that they changed."""
        if not self.unlabelled:
            return None
        return hashlib.sha256(self.unlabelled.images.reader.digest()).hexdigest()[:32]

    @property
    def shape(self) -> Shape:
        """The height, width and channels of the nets' input."""
        return self.preprocessing.shape

    def splits(self) -> dict[str, Split]:
        """Returns the labelled splits that exist, by name."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split is not None}

    def all_splits(self) -> list[Split]:
        """Returns the labelled splits, and then the unlabelled images if there are any."""
        return [*self.splits().values(), *filter(None, [self.unlabelled])]

    @property
    def holds_out_identities(self) -> bool:
        """Whether the held-out images have classes of their own."""
        return bool(self.validation and self.validation.unseen)

    @property
    def drew_test(self) -> bool:
        """Whether the test images were held out of the training images."""
        return "test" in self.drawn

    def provenance(self, split: str) -> str:
        """Returns where a held-out split is from, as a phrase that follows "1,000 test images"."""
        if split not in self.drawn:
            return f"that were given as the {split} split"
        if self.splits()[split].unseen:
            return "of identities that were held out of the training data"
        return "held out of the training data"

    @property
    def training_sample(self) -> str:
        """Short hashes of a few training images, by which a model's file knows its own data."""
        return " ".join(sorted(set(short_hashes(self.subsets["train"])))[:SAMPLED_IMAGES])

    @property
    def has_photos(self) -> bool:
        """Whether the images have the augmentation that photos get by default."""
        return self.augmentation.preset == PHOTO_PRESET

    @property
    def may_show_scenes(self) -> bool:
        """Whether several images may be of one scene or object, however they are augmented.

        Characters and thumbnails are alike only because their class is. Colour photos of objects on
        a plain backdrop count, although they do not get the augmentation of photos.
        """
        train, prepared = self.subsets["train"], self.preprocessing
        is_large = np.median(train.reader.sizes().min(axis=1)) > MAX_SMALL_SIDE
        if self.has_photos or (is_large and not train.reader.grey()):
            return True
        return are_photos(train, prepared.pixel_range, prepared.background)

    def stored_side(self) -> float:
        """Returns the side of the square with as many pixels as a typical image shows the nets."""
        visible = self.train.images.sizes() * self.train.visible_fractions()
        return float(np.sqrt(np.median(visible.prod(axis=1))))

    def size_for(self, side: float) -> tuple[int, int]:
        """Returns the size with the proportions of the nets' input and the area of a square."""
        height, width, _ = self.shape
        scale = side / (height * width) ** 0.5
        return round(height * scale), round(width * scale)

    @functools.cached_property
    def warnings(self) -> list[str]:
        """The reasons in the data to doubt a run's scores."""
        subsets = self.subsets
        warnings = self.located.warnings() + data_warnings.leaks(subsets)
        warnings += data_warnings.parted_groups(subsets, self.drawn)
        if not self.holds_out_identities:
            warnings += data_warnings.unmeasured_classes(subsets)
        return warnings + data_warnings.flatness(subsets["train"], self.preprocessing.pixel_range)

    def index(self) -> ImageIndex:
        """Returns the list of all images that a run keeps."""
        more = {"unlabelled": self.unlabelled.images} if self.unlabelled else {}
        index = ImageIndex.of(self.subsets | more, self.located.root)
        return replace(index, fingerprint=self.fingerprint, sides=self.sides)

    def changed(self) -> list[str]:
        """Returns the names of the images that are gone or different, since they were checked."""
        return list(dict.fromkeys(name for split in self.all_splits() for name in split.changed()))

    def probe(self) -> None:
        """Reads an image of each split, to fail early on a machine that cannot see the files."""
        for split in self.all_splits():
            split.preprocessing.load(split.stored(0))


def short_hashes(images: Subset) -> list[str]:
    """Returns 32 bits of the hash of each image's pixels, in hexadecimal."""
    return [digest[:4].hex() for digest in images.describe()["pixel_digest"].tolist()]


def fingerprint(splits: dict[str, Split]) -> str:
    """Hashes the images, labels and splits. Stored runs hold this value, so it must not change."""
    # Splits that were held out share a reader, which is hashed only once.
    readers = {id(split.images.reader): split.images.reader for split in splits.values()}
    contents = {key: reader.digest() for key, reader in readers.items()}
    total = hashlib.sha256(json.dumps(splits["train"].classes).encode())
    for name, split in sorted(splits.items()):
        total.update(f"{name} {len(split)}".encode() + contents[id(split.images.reader)])
        total.update(np.stack([split.images.rows, split.labels]).astype("<i8").tobytes())
        if split.is_multilabel:
            total.update(split.label_lists.astype("<i8").tobytes())
        if split.template is not None:
            total.update(split.template.tobytes())
    return total.hexdigest()[:32]
