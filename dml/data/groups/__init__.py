"""Which images belong together: copies, frames of a clip, photos of a scene, or a patient's scans.

A score means little if a held-out image has such a relative among the training images. So every
split is drawn over `Groups`.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dml.data.cache.folder import computed_once
from dml.data.classes import NO_LABEL, is_multilabel, strata_of
from dml.data.groups import frames, scenes
from dml.data.groups.exact_copies import copy_ids
from dml.data.groups.linkage import joined, joined_in_moderation, pairs_of
from dml.data.groups.near_copies import SHAPE, Thumbnails, near_copies
from dml.data.images.preprocessing import Preprocessing
from dml.data.subset import ConcatReader, Subset, exact_digest, join

FORMAT = 2  # part of the cache's keys, and raised whenever the search changes
NONE = "none"  # as `data.group`, it leaves only exact copies together
MIN_STRATUM = 10  # multi-label images, of which a cluster may show what they all look like


@dataclass(frozen=True)
class Groups:
    """Numbers for n images, which are equal for those that belong together. Each array is [n].

    Attributes:
        labels: The stratum of each image, or `NO_LABEL`.
        exact: Equal for images with the same pixels.
        copies: Equal also for near-copies.
        named: Equal for the images that the group column puts together.
        ids: Equal for all of those, for runs of frames, and for photos of one scene.
        classes: The `labels`, if an image has one class. Multi-label images of different strata
            still give each other's common labels away, so they all count as one class here.
    """

    labels: np.ndarray
    exact: np.ndarray
    copies: np.ndarray
    named: np.ndarray
    ids: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(
        cls, subsets: Sequence[Subset], preprocessing: Preprocessing, only_exact: bool = False
    ) -> "Groups":
        """Groups the images of some subsets, one subset after the other.

        An unlabelled image has an empty class name. Of `preprocessing`, only the range of deep
        images and the ground of transparent ones count. With `only_exact`, only exact copies are
        grouped.
        """
        images = join(subsets)
        labels, cells = strata_of(images.names), images.group_names
        exact, alone = np.concatenate(copy_ids(subsets)), np.arange(len(images))
        classes = searched = labels
        if is_multilabel(images.names):
            classes, searched = np.minimum(labels, 0), _without_small_strata(labels)
        if only_exact:
            return cls(labels, exact, exact, alone, exact, classes)
        named = alone if cells is None else joined(alone, pairs_of(cells)[cells != ""])
        copies, ids = _by_pixels(subsets, searched, classes, exact, preprocessing)
        return cls(labels, exact, copies, named, _with_named(ids, named, classes), classes)

    @property
    def has_column(self) -> bool:
        """Whether a group column puts any two images together."""
        return len(np.unique(self.named)) < len(self.named)

    def with_scenes(self, by_teacher: Sequence[scenes.SceneFeatures]) -> "Groups":
        """Also joins those of the first images whose features show one scene."""
        ids = self.ids
        for index, (features, cosine) in enumerate(by_teacher):
            count = len(features)
            pairs = scenes.links(features, self.labels[:count], ids[:count], cosine, not index)
            ids = joined(ids, pairs)
        return replace(self, ids=ids)

    def give_away(self, known: np.ndarray) -> np.ndarray:
        """Returns a mask [n] of the images whose class one of the images `known` [n] gives away.

        That is a copy, a near-copy of the same class or of none, or an image of the same named
        group. Frames that are not near-copies, and scenes, are too uncertain to give an image up.
        """
        with_class = self.copies * (self.classes.max() + 2) + self.classes + 1
        kinds = (self.exact, self.named, with_class)
        is_unlabelled_copy = (self.labels == NO_LABEL) & np.isin(self.copies, self.copies[known])
        return np.any([np.isin(ids, ids[known]) for ids in kinds], axis=0) | is_unlabelled_copy


def _without_small_strata(labels: np.ndarray) -> np.ndarray:
    """Adds each small stratum to the largest, since two copies may be all that it has."""
    strata, members, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    largest = strata[np.argmax(sizes * (strata != NO_LABEL))]
    return np.where((sizes[members] < MIN_STRATUM) & (labels != NO_LABEL), largest, labels)


def _with_named(ids: np.ndarray, named: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Joins two numberings [n], but lets no blank slice in every scan chain all the patients."""
    is_named = np.bincount(named)[named] > 1
    touched = np.unique([ids[is_named], named[is_named]], axis=1)[0]
    is_common = is_named & (np.bincount(touched, minlength=ids.max() + 1)[ids] > 2)
    without_common = np.where(is_common, ids.max() + 1 + named, ids)
    together = joined(without_common, pairs_of(named))
    return joined_in_moderation(together, pairs_of(ids), labels) if is_common.any() else together


def _by_pixels(
    subsets: Sequence[Subset],
    labels: np.ndarray,
    classes: np.ndarray,
    exact: np.ndarray,
    preprocessing: Preprocessing,
) -> np.ndarray:
    """Returns the numbers [2, n] of near-copies, and of those with runs of frames. It is cached."""
    _, rows, distinct = np.unique(pairs_of(exact)[:, 1], return_index=True, return_inverse=True)
    reader = ConcatReader(subsets)
    is_file = reader.metadata["format"] != b""
    paths = [reader.name(row) if is_file[row] else "" for row in rows.tolist()]
    numbered = frames.sequences(paths, labels[rows])
    steps = frames.consecutive(numbered)
    mixed = frames.mixed_sequences(paths, labels[rows])
    versions = frames.versions(paths, labels[rows])
    small = replace(preprocessing, shape=SHAPE, resize="stretch")
    evidence = (labels, classes, steps, frames.consecutive(mixed), versions)
    hashes = [hashlib.sha256(array.tobytes()).hexdigest() for array in evidence]

    def search() -> np.ndarray:
        thumbnails = Thumbnails.of(subsets, rows, small)
        copies = near_copies(thumbnails, labels[rows], steps)
        runs = joined(copies, frames.links(thumbnails, labels[rows], numbered))
        for pairs in (versions, frames.links_across_classes(thumbnails, labels[rows], mixed)):
            runs = joined_in_moderation(runs, pairs, classes[rows])
        return np.stack([copies, runs])[:, distinct]

    key = [FORMAT, small.data_keys(), exact_digest(reader).hex(), hashes]
    return computed_once("groups", key, search)
