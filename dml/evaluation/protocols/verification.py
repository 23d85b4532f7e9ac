"""Verification: do two images show one identity? It gives the ROC curve, the EER and the TAR.

A pair is accepted if its cosine is at least the threshold. The true accept rate (TAR) is the
fraction of genuine pairs that are accepted, and the false accept rate (FAR) that of impostor pairs.
The accuracy over folds is that of LFW (Huang et al., 2007).
"""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, field_validator

from dml.errors import InputError
from dml.evaluation import lfw
from dml.evaluation.identities import Identities, Pairs
from dml.evaluation.intervals import accuracy_interval
from dml.evaluation.protocols.base import (
    Protocol,
    Result,
    Scorer,
    check_matches,
    check_single_images,
    count_in_gallery,
)
from dml.evaluation.similarity import similarity_rows

logger = logging.getLogger(__name__)

DEFAULT_FARS = (0.1, 0.01, 0.001)
ROC_POINTS = 100  # in a result
THRESHOLDS_PER_UNIT = 2**20  # of cosine. It is a power of two, so that binning rounds nothing


class FarProtocol(Protocol):
    """The base of the protocols that report a TAR at chosen false accept rates.

    Attributes:
        far: One or more false accept rates. The default is `DEFAULT_FARS`.
    """

    far: tuple[Annotated[float, Field(ge=1e-12, lt=1)], ...] = ()

    @field_validator("far", mode="before")
    @classmethod
    def _accept_one_rate(cls, far: object) -> object:
        return [far] if isinstance(far, int | float | str) else far

    def measurable_fars(self, impostors: int, noun: str) -> dict[str, float | None]:
        """Checks that there are enough impostors for each rate. A rate that was asked for must.

        Args:
            impostors: The number of comparisons that could be false accepts.
            noun: What those are called in a message, as in "impostor pairs".

        Returns:
            Each rate by its key in the result. A default rate that cannot be measured is None.
        """
        fars: dict[str, float | None] = {}
        for far in self.far or DEFAULT_FARS:
            needed = math.ceil(round(1 / far, 6))
            fars[f"{far:g}"] = far if impostors >= needed else None
            if impostors < needed:
                problem = f"A FAR of {far:g} needs {needed:,} {noun}, and there are {impostors:,}"
                if self.far:
                    raise InputError(f"{problem}. Ask for a higher FAR, or add images.")
                logger.info(f"{problem}, so it is not measured.")
        return fars


class Verification(FarProtocol):
    """Scores the pairs of a list, or each probe with each template, or else every pair."""

    METRICS: ClassVar = {"accuracy": "accuracy", "eer": "EER"}

    def read_source(self, source: str, path: Path) -> Identities:
        file = path / lfw.FILE if path.is_dir() else path
        return lfw.read(file) if lfw.recognises(file) else super().read_source(source, path)

    def plan(self, identities: Identities) -> Scorer:
        ids, in_gallery = identities.ids, identities.in_gallery
        genuine_pairs, all_pairs = self._count_pairs(identities)
        impostor_pairs = all_pairs - genuine_pairs
        fars = self.measurable_fars(impostor_pairs, "impostor pairs")

        def score(embeddings: np.ndarray) -> Result:
            result: Result = {"genuine_pairs": genuine_pairs, "impostor_pairs": impostor_pairs}
            if identities.pairs:
                roc, fold_result = _score_listed_pairs(identities.pairs, embeddings, ids)
                result |= fold_result
            elif in_gallery is not None:
                probes, templates = embeddings[~in_gallery], embeddings[in_gallery]
                roc = Roc.between(probes, ids[~in_gallery], templates, ids[in_gallery])
            else:
                roc = Roc.within(embeddings, ids)
            false_accepts = np.unique(np.geomspace(1, impostor_pairs, ROC_POINTS).round())
            curve_fars = (false_accepts / impostor_pairs).tolist()
            return result | {
                "eer": roc.eer(),
                "at_far": {key: roc.at(far) if far else None for key, far in fars.items()},
                "roc": {"far": curve_fars, "tar": [roc.at(far)["tar"] for far in curve_fars]},
            }

        return score

    @classmethod
    def describe(cls, result: Result) -> str:
        return "{genuine_pairs:,} genuine and {impostor_pairs:,} impostor pairs".format_map(result)

    def _count_pairs(self, identities: Identities) -> tuple[int, int]:
        """Returns the number of genuine pairs, and of all pairs."""
        ids, consequence = identities.ids, "they are only in impostor pairs"
        if identities.pairs:
            return len(identities.pairs.rows) // 2, len(identities.pairs.rows)
        if identities.in_gallery is None:
            check_single_images(identities, consequence)
            counts = np.bincount(ids)
            return int(counts @ (counts - 1)) // 2, math.comb(len(ids), 2)
        in_gallery = self.gallery_mask(identities)
        matches = count_in_gallery(ids, in_gallery)
        probe_names = identities.images.names[~in_gallery]
        check_matches(probe_names, matches > 0, "probes have no template", consequence)
        return int(matches.sum()), len(probe_names) * int(in_gallery.sum())


@dataclass(frozen=True)
class Roc:
    """A ROC curve, from a threshold that accepts no pair to one that accepts all.

    Attributes:
        thresholds: The lowest cosine that is accepted at each point, [points].
        tar: The true accept rate at each point, [points].
        far: The false accept rate at each point, [points].
    """

    thresholds: np.ndarray
    tar: np.ndarray
    far: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_genuine: np.ndarray) -> "Roc":
        """Computes the curve from the scores [n] of pairs, and whether each is genuine [n]."""
        thresholds, bins = np.unique(scores, return_inverse=True)
        genuine = np.bincount(bins[is_genuine], minlength=len(thresholds))
        impostors = np.bincount(bins[~is_genuine], minlength=len(thresholds))
        return cls._from_counts(thresholds.astype(np.float64), genuine, impostors)

    @classmethod
    def between(
        cls, probes: np.ndarray, ids: np.ndarray, templates: np.ndarray, template_ids: np.ndarray
    ) -> "Roc":
        """Computes the curve over every pair of a probe [p, d] and a template [t, d]."""
        rows = enumerate(similarity_rows(probes, templates))
        return cls._from_rows((scores, template_ids == ids[i]) for i, scores in rows)

    @classmethod
    def within(cls, embeddings: np.ndarray, ids: np.ndarray) -> "Roc":
        """Computes the curve over every pair of two different embeddings [n, d], once."""
        rows = enumerate(similarity_rows(embeddings, embeddings))
        return cls._from_rows((scores[:i], ids[:i] == ids[i]) for i, scores in rows)

    def at(self, far: float) -> dict[str, float]:
        """Returns the lowest `threshold` whose FAR is at most `far`, with its `tar` and `far`."""
        point = np.searchsorted(self.far, far, "right") - 1
        return {
            "tar": float(self.tar[point]),
            "far": float(self.far[point]),
            "threshold": float(self.thresholds[point]),
        }

    def eer(self) -> float:
        """Returns the equal error rate: the FAR at which FAR = 1 − TAR, by linear interpolation."""
        return float(np.interp(1, self.far + self.tar, self.far))

    @classmethod
    def _from_rows(cls, rows: Iterable[tuple[np.ndarray, np.ndarray]]) -> "Roc":
        """Keeps a histogram and no scores. The rates are exact at the thresholds that it gives."""
        counts = np.zeros((2 * THRESHOLDS_PER_UNIT + 1, 2), np.int64)  # genuine, then impostors
        for scores, is_genuine in rows:
            bins = np.floor(scores.clip(-1, 1) * THRESHOLDS_PER_UNIT).astype(np.intp)
            np.add.at(counts.reshape(-1), 2 * (bins + THRESHOLDS_PER_UNIT) + ~is_genuine, 1)
        used_bins = np.flatnonzero(counts.any(axis=1))
        genuine, impostors = counts[used_bins].T
        return cls._from_counts(used_bins / THRESHOLDS_PER_UNIT - 1, genuine, impostors)

    @classmethod
    def _from_counts(cls, scores: np.ndarray, genuine: np.ndarray, impostors: np.ndarray) -> "Roc":
        """Builds the curve from ascending scores, and the number of pairs of each kind at each."""

        def accept_rates(counts: np.ndarray) -> np.ndarray:
            return np.append(0, counts[::-1].cumsum()) / counts.sum()

        thresholds = np.append(scores[-1] + 1 / THRESHOLDS_PER_UNIT, scores[::-1])
        return cls(thresholds, tar=accept_rates(genuine), far=accept_rates(impostors))


def fold_accuracies(scores: np.ndarray, is_genuine: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Cross-validates the threshold.

    Args:
        scores: The cosine of each pair, [pairs].
        is_genuine: Whether each pair is of one identity, [pairs].
        folds: The fold of each pair, [pairs].

    Returns:
        The accuracy [folds] of each fold, at the threshold that is best on the other folds.
    """
    accuracies = []
    for fold in np.unique(folds):
        in_fold = folds == fold
        roc = Roc.of(scores[~in_fold], is_genuine[~in_fold])
        genuine_fraction = is_genuine[~in_fold].mean()
        best = np.argmax(genuine_fraction * roc.tar - (1 - genuine_fraction) * roc.far)
        threshold = roc.thresholds[best : best + 2].mean()  # halfway to the next lower score
        accuracies.append(np.mean((scores[in_fold] >= threshold) == is_genuine[in_fold]))
    return np.array(accuracies)


def _score_listed_pairs(
    pairs: Pairs, embeddings: np.ndarray, ids: np.ndarray
) -> tuple[Roc, Result]:
    """Returns the curve over all the pairs and, if they have several folds, their accuracies."""
    scores = np.array([embeddings[first] @ embeddings[second] for first, second in pairs.rows])
    first_ids, second_ids = ids[pairs.rows.T]
    is_genuine = first_ids == second_ids
    roc = Roc.of(scores, is_genuine)
    if not pairs.folds.any():
        return roc, {}
    accuracies = fold_accuracies(scores, is_genuine, pairs.folds)
    mean, interval = accuracy_interval(accuracies)
    return roc, {"accuracy": mean, "interval": interval, "fold_accuracies": accuracies.tolist()}
