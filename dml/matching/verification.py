"""Pairs of images: those of a list, or else all that the data has."""

from pathlib import Path

import numpy as np

from dml.evaluation.few_shot import mean_and_interval
from dml.evaluation.verification import Roc, fold_accuracies
from dml.matching import lfw
from dml.matching.identities import Identities, Pairs
from dml.matching.protocol import Result, Scorer, note_lone, note_unmatched
from dml.matching.rates import AtRates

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
    mean, interval = mean_and_interval(accuracies)
    by_fold = {"accuracy": mean, "interval": interval, "fold_accuracies": accuracies.tolist()}
    return Roc.of(scores, genuine), by_fold
