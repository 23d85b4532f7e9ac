"""Training batches. Batch t is a pure function of the seed, t and the data set.

So there is no state to save: a run resumes exactly, works with any number of workers, and gives a
baseline twin the same batches as its peer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dml.data.batching import samplers
from dml.data.batching.augmenter import Augmented, Augmenter
from dml.data.dataset import Dataset
from dml.data.split import Split
from dml.system import logs

# Looks up what a teacher said of some augmented images of a split, as float32 [b, n].
TargetSource = Callable[[Split, np.ndarray, Augmented], np.ndarray]


@dataclass(frozen=True)
class Batch:
    """One worker's rows of a training batch.

    Attributes:
        images: The augmented images, uint8 [b, h, w, c].
        classes: The labels of each, and those of the image that it was mixed with, int64
            [b, 2, k]. They are padded with −1, and k is 1 where each image has one class.
        partner_weights: The weight of the second image, float32 [b]. It is 0 without mixing.
        indices: Their positions in the training split, int64 [b]. For a mixed image, it is the
            position of the one that makes up at least half of it.
        unlabelled: The augmented unlabelled images, [u, h, w, c]. u is a multiple of b, or 0.
        unlabelled_indices: Their positions among the unlabelled images, int64 [u].
        targets: The stored teachers' outputs for `images`, side by side: float32 [b, n].
        unlabelled_targets: The same for `unlabelled`.
    """

    images: np.ndarray
    classes: np.ndarray
    partner_weights: np.ndarray
    indices: np.ndarray
    unlabelled: np.ndarray
    unlabelled_indices: np.ndarray
    targets: np.ndarray
    unlabelled_targets: np.ndarray


class Batches:
    """The augmented training batches of a run, each with `batch_size` labelled images in all.

    Without a `sampler`, they are shuffled epochs. `target_sources` has one entry for each teacher
    whose outputs are stored. Each labelled image comes with `unlabelled_ratio` unlabelled ones.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        seed: int,
        sampler: samplers.Sampler | None = None,
        target_sources: Sequence[TargetSource] = (),
        unlabelled_ratio: int = 1,
    ) -> None:
        self._ratio = unlabelled_ratio
        self.steps_per_epoch = len(dataset.train) // batch_size
        self._dataset, self._size, self._target_sources = dataset, batch_size, target_sources
        augmentation = dataset.augmentation
        with logs.quiet():
            self._sample = (sampler or samplers.sampler({})).build(dataset.train, batch_size, seed)
        self._augment = Augmenter(augmentation, dataset.train, seed, "augment")
        if unlabelled := dataset.unlabelled:
            self._sample_unlabelled = samplers.in_epochs(
                len(unlabelled), batch_size * unlabelled_ratio, seed, "unlabelled order"
            )
            self._augment_unlabelled = Augmenter(
                augmentation, unlabelled, seed, "unlabelled augment"
            )

    def at(self, step: int, rows: slice | np.ndarray = slice(None)) -> Batch:
        """Returns some rows of a global batch. It is safe to call from several threads.

        Steps count from 0. A row is the same whichever others are read with it.
        """
        rows = np.arange(self._size)[rows]
        indices = self._sample(step).astype(np.int64)
        augmented = self._augment(step, indices, rows)
        sources = np.column_stack([indices[rows], augmented.partner_indices])
        targets = self._targets(self._dataset.train, indices[rows], augmented)
        unlabelled = augmented.images[:0]
        unlabelled_indices, unlabelled_targets = indices[:0], targets[:0]
        if split := self._dataset.unlabelled:
            drawn = self._sample_unlabelled(step).astype(np.int64)
            rows_of_others = (self._ratio * rows[:, None] + np.arange(self._ratio)).ravel()
            others = self._augment_unlabelled(step, drawn, rows_of_others)
            unlabelled, unlabelled_indices = others.images, drawn[rows_of_others]
            unlabelled_targets = self._targets(split, unlabelled_indices, others)
        return Batch(
            images=augmented.images,
            classes=self._dataset.train.label_lists[sources].astype(np.int64),
            partner_weights=augmented.partner_weights,
            indices=indices[rows],
            unlabelled=unlabelled,
            unlabelled_indices=unlabelled_indices,
            targets=targets,
            unlabelled_targets=unlabelled_targets,
        )

    def _targets(self, split: Split, indices: np.ndarray, augmented: Augmented) -> np.ndarray:
        by_teacher = [source(split, indices, augmented) for source in self._target_sources]
        return np.concatenate([np.zeros((len(indices), 0), np.float32), *by_teacher], axis=1)
