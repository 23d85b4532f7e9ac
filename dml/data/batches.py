"""Batch t as a pure function of the seed, t and the data set.

Exact resume, any number of workers and equal batches for twins follow, with no state to save.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dml import logs
from dml.data import samplers
from dml.data.augment import DRAWS, Augment
from dml.data.dataset import Dataset
from dml.data.seeds import stream


@dataclass(frozen=True)
class Batch:
    images: np.ndarray  # uint8 [b,H,W,C]
    labels: np.ndarray  # float32 [b,classes], one-hot or mixed
    unlabelled: np.ndarray  # uint8 [b,H,W,C] as well, or [0,H,W,C]


class Batches:
    """Augmented training batches. An epoch is as many as the training images fill."""

    def __init__(
        self, dataset: Dataset, batch_size: int, seed: int, sampler: Mapping[str, Any] | None = None
    ) -> None:
        self.steps_per_epoch = len(dataset.train) // batch_size
        self._dataset, self._size, self._seed = dataset, batch_size, seed
        self._augment = Augment.resolve(dataset.spec.augment)
        chosen, others = samplers.sampler(sampler or {}), len(dataset.unlabelled or ())
        with logs.quiet():
            self._draws = {
                "": chosen.start(dataset.train, batch_size, seed),
                "unlabelled ": samplers.in_epochs(others, batch_size, seed, "unlabelled order"),
            }

    def at(self, step: int, rows: slice | np.ndarray = slice(None)) -> Batch:
        """`rows` of the global batch of `step`, which counts from 0. Safe in several threads."""
        wanted = np.arange(self._size)[rows]
        images, labels = self._mixed(step, wanted, unlabelled=False)
        others = self._mixed(step, wanted, True)[0] if self._dataset.unlabelled else images[:0]
        return Batch(images, labels, others)

    def _mixed(self, step: int, wanted: np.ndarray, unlabelled: bool) -> list[np.ndarray]:
        if not (alpha := self._augment.mixup):
            return self._unmixed(step, wanted, unlabelled)

        # Mixup (Zhang et al., 2018). The batch is shuffled, so neighbours are random partners,
        # and a worker needs at most one more image at each edge of its share.
        partners = np.minimum(wanted ^ 1, self._size - 1)
        needed, places = np.unique(np.concatenate([wanted, partners]), return_inverse=True)
        own, other = np.split(places, 2)
        images, labels = self._unmixed(step, needed, unlabelled)
        weights = stream(self._seed, "mixup", step).beta(alpha, alpha, self._size)[wanted]
        # Each image leads its own row, or both rows of a pair could show the same one.
        weights = np.minimum(weights, 1 - weights).astype(np.float32)

        def mix(values: np.ndarray) -> np.ndarray:
            share = weights.reshape(-1, *[1] * (values.ndim - 1))
            return (1 - share) * values[own] + share * values[other]

        return [np.rint(mix(images)).astype(np.uint8), mix(labels)]

    def _unmixed(self, step: int, rows: np.ndarray, unlabelled: bool) -> list[np.ndarray]:
        split, kind = self._dataset.train, ""
        if unlabelled and self._dataset.unlabelled:
            split, kind = self._dataset.unlabelled, "unlabelled "
        indices = self._draws[kind](step)[rows]
        # Drawn for the whole batch, so that a row's numbers do not depend on who asks for it.
        draws = stream(self._seed, f"{kind}augment", step).random((self._size, DRAWS))[rows]
        labels = np.zeros((len(rows), len(self._dataset.classes)), np.float32)
        labels[np.arange(len(rows)), split.labels[indices]] = 1
        return [self._augment.apply(split.read(indices), draws), labels]
