"""Are two images of one identity? A pair is accepted if its score is at least the threshold."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dml.evaluation import lfw
from dml.evaluation.identities import Identities, Pairs
from dml.evaluation.intervals import accuracy_interval
from dml.evaluation.protocols.base import Result, Scorer, note_lone, note_unmatched
from dml.evaluation.protocols.rates import AtRates
from dml.evaluation.similarity import score_rows

STEPS = 2**20  # thresholds in a unit of cosine. A power of two, so that binning rounds nothing


@dataclass(frozen=True)
class Roc:
    """Every field is [points], from a threshold that accepts no pair to one that accepts all."""

    thresholds: np.ndarray
    tar: np.ndarray  # the share of genuine pairs accepted
    far: np.ndarray  # the share of impostor pairs accepted

    @classmethod
    def of(cls, scores: np.ndarray, genuine: np.ndarray) -> "Roc":
        """From the scores [n] of pairs, and whether each is genuine [n]."""
        levels, level = np.unique(scores, return_inverse=True)
        counts = [np.bincount(level[kind], minlength=len(levels)) for kind in (genuine, ~genuine)]
        return cls._of_counts(levels.astype(np.float64), *counts)

    @classmethod
    def between(
        cls, probes: np.ndarray, ids: np.ndarray, templates: np.ndarray, template_ids: np.ndarray
    ) -> "Roc":
        """Over every pair of a probe and a template."""
        rows = enumerate(score_rows(probes, templates))
        return cls._binned((scores, template_ids == ids[i]) for i, scores in rows)

    @classmethod
    def within(cls, embeddings: np.ndarray, ids: np.ndarray) -> "Roc":
        """Over every pair of two different rows, once."""
        rows = enumerate(score_rows(embeddings, embeddings))
        return cls._binned((scores[:i], ids[:i] == ids[i]) for i, scores in rows)

    @classmethod
    def _binned(cls, rows: Iterable[tuple[np.ndarray, np.ndarray]]) -> "Roc":
        """Keeps counts and no scores. The rates are exact at the thresholds that it gives."""
        counts = np.zeros((2 * STEPS + 1, 2), np.int64)
        for scores, genuine in rows:
            bins = np.floor(scores.clip(-1, 1) * STEPS).astype(np.intp) + STEPS
            np.add.at(counts.reshape(-1), 2 * bins + ~genuine, 1)
        used = np.flatnonzero(counts.any(axis=1))
        return cls._of_counts(used / STEPS - 1, *counts[used].T)

    @classmethod
    def _of_counts(cls, levels: np.ndarray, genuine: np.ndarray, impostor: np.ndarray) -> "Roc":
        tar, far = (
            np.r_[0, counts[::-1].cumsum()] / counts.sum() for counts in (genuine, impostor)
        )
        return cls(np.r_[levels[-1] + 1 / STEPS, levels[::-1]], tar, far)

    def at(self, far: float) -> dict[str, float]:
        """The lowest threshold whose FAR is at most `far`, with its TAR and the FAR achieved."""
        point = np.searchsorted(self.far, far, "right") - 1
        return {
            "tar": float(self.tar[point]),
            "far": float(self.far[point]),
            "threshold": float(self.thresholds[point]),
        }

    def eer(self) -> float:
        """Where the curve, with straight lines between its points, has FAR = 1 − TAR."""
        return float(np.interp(1, self.far + self.tar, self.far))


def fold_accuracies(scores: np.ndarray, genuine: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """The accuracy of each fold, at the threshold that is best on the other folds."""
    accuracies = []
    for fold in np.unique(folds):
        own, others = folds == fold, folds != fold
        roc = Roc.of(scores[others], genuine[others])
        share = genuine[others].mean()
        best = np.argmax(share * roc.tar - (1 - share) * roc.far)
        threshold = roc.thresholds[best : best + 2].mean()  # halfway to the next lower score
        accuracies.append(np.mean((scores[own] >= threshold) == genuine[own]))
    return np.array(accuracies)


ROC_POINTS = 100


class Verification(AtRates):
    def _read(self, source: str, path: Path) -> Identities:
        file = path / lfw.FILE if path.is_dir() else path
        if lfw.recognises(file):
            return lfw.read(file)
        return super()._read(source, path)

    def plan(self, found: Identities) -> Scorer:
        genuine, every = self._count(found)
        impostors, ids = every - genuine, found.ids
        rates = self._rates(impostors, "impostor pairs")

        def score(embeddings: np.ndarray) -> Result:
            result: Result = {"genuine_pairs": genuine, "impostor_pairs": impostors}
            if found.pairs:
                roc, by_fold = _listed(found.pairs, embeddings, ids)
                result |= by_fold
            elif (kept := found.gallery) is not None:
                roc = Roc.between(embeddings[~kept], ids[~kept], embeddings[kept], ids[kept])
            else:
                roc = Roc.within(embeddings, ids)
            fars = np.unique(np.geomspace(1, impostors, ROC_POINTS).round()) / impostors
            return result | {
                "eer": roc.eer(),
                "at_far": {key: far and roc.at(far) for key, far in rates.items()},
                "roc": {"far": fars.tolist(), "tar": [roc.at(far)["tar"] for far in fars]},
            }

        return score

    def _count(self, found: Identities) -> tuple[int, int]:
        """The number of genuine pairs, and of all pairs."""
        ids = found.ids
        if found.pairs:
            return len(found.pairs.rows) // 2, len(found.pairs.rows)
        if found.gallery is None:
            note_lone(found, "they are only in impostor pairs")
            counts = np.bincount(ids)
            return int(counts @ (counts - 1)) // 2, len(ids) * (len(ids) - 1) // 2
        probes = ~self._sides(found)
        matches = np.bincount(ids[~probes], minlength=ids.max() + 1)[ids[probes]]
        what, fate = "probes have no template", "they are only in impostor pairs"
        note_unmatched(found.images.names[probes], matches > 0, what, fate)
        return int(matches.sum()), len(matches) * (len(ids) - len(matches))


def _listed(pairs: Pairs, embeddings: np.ndarray, ids: np.ndarray) -> tuple[Roc, Result]:
    scores = np.array([embeddings[first] @ embeddings[second] for first, second in pairs.rows])
    genuine = np.equal(*ids[pairs.rows.T])
    if not pairs.folds.any():
        return Roc.of(scores, genuine), {}
    accuracies = fold_accuracies(scores, genuine, pairs.folds)
    mean, interval = accuracy_interval(accuracies)
    by_fold = {"accuracy": mean, "interval": interval, "fold_accuracies": accuracies.tolist()}
    return Roc.of(scores, genuine), by_fold
