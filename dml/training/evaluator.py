"""Evaluate a cohort on a split. The towers share the work, and each image counts once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from dml import data
from dml.backend import Tensor, tf
from dml.evaluation.classify import Predictions
from dml.evaluation.ensemble import ensemble_log_probabilities
from dml.evaluation.held_out import Matches
from dml.losses import Outputs
from dml.teachers import TeacherModel
from dml.training.member import Member
from dml.training.towers import Towers, to_numpy

ENSEMBLE = "all"  # no member can have this name

Scored = Predictions | Matches


class Evaluator:
    def __init__(
        self,
        members: Sequence[Member | TeacherModel],
        towers: Towers,
        batch_size: int,
        peers: int = 0,
    ) -> None:
        """The first `peers` of the members are also judged as an ensemble."""
        self._members, self._towers, self._peers = members, towers, peers
        self._batch = batch_size
        self._scores = towers.compile(self._gathered(lambda x: tf.nn.log_softmax(x.logits)))
        self._units = towers.compile(self._gathered(lambda x: tf.nn.l2_normalize(x.embedding, 1)))

    def __call__(self, split: data.Split) -> dict[str, Scored]:
        """The answers of each member as it stands, and of the peers' ensemble.

        They are by retrieval where the member does not know the split's classes.
        """
        groups = {member.name: [index] for index, member in enumerate(self._members)}
        if self._peers > 1:
            groups[ENSEMBLE] = list(range(self._peers))
        if split.unseen:
            return self._matches(groups, split)
        strangers = [
            m.name for m in self._members if isinstance(m, TeacherModel) and not m.classifies
        ]
        searched = {name: groups.pop(name) for name in strangers}
        return self._answers(groups, split) | (self._matches(searched, split) if searched else {})

    def _matches(self, groups: dict[str, list[int]], split: data.Split) -> dict[str, Scored]:
        batches = (rows for _, rows in self._batches(self._units, split))
        units = [np.concatenate(own) for own in zip(*batches, strict=True)]
        return {
            name: Matches.of([units[index] for index in group], split.labels, split.template)
            for name, group in groups.items()
        }

    def _answers(self, groups: dict[str, list[int]], split: data.Split) -> dict[str, Scored]:
        parts = defaultdict(list)
        for labels, scores in self._batches(self._scores, split):
            for name, group in groups.items():
                own = (
                    ensemble_log_probabilities([scores[i] for i in group])
                    if group[1:]
                    else scores[group[0]]
                )
                parts[name].append(Predictions.of(own, labels))
        return {name: Predictions.join(own) for name, own in parts.items()}

    def _batches(
        self, run: Callable[..., Any], split: data.Split
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """The labels of each global batch, and each member's rows for it."""
        template = np.zeros(len(split), bool) if split.template is None else split.template

        def read(start: int) -> list[np.ndarray]:  # the last batch is padded, to keep one graph
            indices = np.minimum(start + self._towers.rows(self._batch), len(split) - 1)
            return [split.read(indices), template[indices]]

        starts = range(0, len(split), self._batch)
        with closing(data.prefetched(read, starts)) as batches:
            for start, arrays in zip(starts, batches, strict=True):
                labels = split.labels[start : start + self._batch]
                yield labels, [rows[: len(labels)] for rows in to_numpy(run(arrays))]

    def _gathered(self, pick: Callable[[Outputs], Tensor]) -> Callable[..., list[Tensor]]:
        def on_tower(images: Tensor, template: Tensor) -> list[Tensor]:
            rows = [
                pick(m.net.infer(images, template) if isinstance(m, Member) else m.infer(images))
                for m in self._members
            ]
            joined = tf.distribute.get_replica_context().all_gather(tf.concat(rows, 1), axis=0)
            return tf.split(joined, [own.shape[1] for own in rows], axis=1)

        return on_tower
