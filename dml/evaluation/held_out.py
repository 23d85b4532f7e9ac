"""Validation on identities that training never saw: each image searches the rest of its split."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml.evaluation.protocols.retrieval import rank, rank_within


@dataclass(frozen=True)
class Matches:
    """Of each query that has a match."""

    first_hit: np.ndarray
    ap: np.ndarray

    @classmethod
    def of(
        cls, embeddings: Sequence[np.ndarray], labels: np.ndarray, template: np.ndarray | None
    ) -> "Matches":
        """From one or more nets' unit rows. Where there are templates, probes search only those."""
        rows = np.concatenate(embeddings, axis=1) / np.float32(len(embeddings) ** 0.5)
        if not np.isfinite(rows).all():
            return cls(np.full(1, len(rows)), np.full(1, np.nan))
        if template is None:
            ranks = rank_within(rows, labels)
        else:
            ranks = rank(rows[~template], labels[~template], rows[template], labels[template])
        matched = ranks.first_hit >= 0
        return cls(ranks.first_hit[matched], ranks.ap[matched])

    @property
    def correct(self) -> np.ndarray:
        return self.first_hit == 0

    def metrics(self) -> dict[str, float]:
        """`accuracy` is rank-1, and `loss` is 1 − mAP."""
        mean = float(self.ap.mean(dtype=np.float64))
        return {
            "accuracy": float(self.correct.mean()),
            "loss": 1 - mean,
            "top5_accuracy": float((self.first_hit < 5).mean()),
            "map": mean,
        }
