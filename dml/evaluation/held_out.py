"""Validation on identities that training never saw: each image searches the rest of its split."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml.evaluation.ensemble import ensemble_embeddings
from dml.evaluation.protocols.retrieval import rank, rank_within


@dataclass(frozen=True)
class Matches:
    """The retrieval results of a split, which stand in for `Predictions` on unseen identities.

    Attributes:
        first_hit: The rank of the best match, from 0, for each query that has a match.
        ap: The average precision of each such query.
    """

    first_hit: np.ndarray
    ap: np.ndarray

    @classmethod
    def of(
        cls, embeddings: Sequence[np.ndarray], labels: np.ndarray, is_template: np.ndarray | None
    ) -> "Matches":
        """Ranks a split against itself. Embeddings that are not finite give an mAP of NaN.

        Args:
            embeddings: The unit embeddings [n, d] of one net, or of each net of an ensemble.
            labels: The identity of each image, [n].
            is_template: A mask [n]. If there is one, the other images search only the templates.
        """
        joined = ensemble_embeddings(embeddings)
        if not np.isfinite(joined).all():
            return cls(first_hit=np.full(1, len(joined)), ap=np.full(1, np.nan))
        if is_template is None:
            ranks = rank_within(joined, labels)
        else:
            is_probe = ~is_template
            ranks = rank(
                joined[is_probe], labels[is_probe], joined[is_template], labels[is_template]
            )
        return cls(ranks.first_hit[ranks.matched], ranks.ap[ranks.matched])

    @property
    def correct(self) -> np.ndarray:
        """Whether the first result of each query is a match."""
        return self.first_hit == 0

    def metrics(self) -> dict[str, float]:
        """Returns the metrics by a classifier's keys: `accuracy` is rank-1, and `loss` 1 − mAP."""
        mean_ap = float(self.ap.mean(dtype=np.float64))
        return {
            "accuracy": float(self.correct.mean()),
            "loss": 1 - mean_ap,
            "top5_accuracy": float((self.first_hit < 5).mean()),
            "map": mean_ap,
        }
