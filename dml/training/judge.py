"""Evaluate a cohort on a split. The towers share the work, and each image counts once."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from dml import data
from dml.backend import Tensor, tf
from dml.evaluation.classify import Answers, ensemble
from dml.teachers import Frozen
from dml.training.member import Member
from dml.training.towers import Towers

ENSEMBLE = "all"  # no member can have this name
LEAST_ROWS = 32  # for each tower


class Judge:
    def __init__(
        self, members: Sequence[Member | Frozen], towers: Towers, batch_size: int, peers: int = 0
    ) -> None:
        """The first `peers` of the members are also judged as an ensemble."""
        self._members, self._towers, self._peers = members, towers, peers
        self._batch = max(batch_size, LEAST_ROWS * towers.count)
        self._run = towers.compile(self._on_tower)

    def __call__(self, split: data.Split) -> dict[str, Answers]:
        """The answers of each member as it stands, and of the peers' ensemble."""

        def read(start: int) -> np.ndarray:  # the last batch is padded, to keep one graph
            indices = np.minimum(np.arange(start, start + self._batch), len(split) - 1)
            return split.read(indices[self._towers.rows(self._batch)])

        parts = defaultdict(list)
        names = [member.name for member in self._members]
        starts = range(0, len(split), self._batch)
        with closing(data.prefetched(read, starts)) as batches:
            for start, images in zip(starts, batches, strict=True):
                labels = split.labels[start : start + self._batch]
                scores = dict(zip(names, self._run([images])[:, : len(labels)], strict=True))
                if self._peers > 1:
                    scores[ENSEMBLE] = ensemble([scores[name] for name in names[: self._peers]])
                for name, own in scores.items():
                    parts[name].append(Answers.of(own, labels))
        return {name: Answers.join(own) for name, own in parts.items()}

    def _on_tower(self, images: Tensor) -> Tensor:
        """Log-probabilities [members, global batch, classes]."""
        logits = tf.stack([member.infer(images).logits for member in self._members])
        return tf.distribute.get_replica_context().all_gather(tf.nn.log_softmax(logits), axis=1)
