"""Who is this? A probe is compared with each identity's mean, as in PrimNet (Deb et al., 2018)."""

import numpy as np

from dml.data.seeds import stream
from dml.evaluation.identities import Identities
from dml.evaluation.protocols.base import Result, Scorer, note_unmatched
from dml.evaluation.protocols.rates import AtRates
from dml.evaluation.protocols.retrieval import cumulative, rank
from dml.evaluation.protocols.verification import Roc
from dml.evaluation.search import nearest
from dml.evaluation.similarity import unit

_NEVER = -2  # below every cosine


def enrol(embeddings: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unit mean embedding [k, d] of each identity, and the identities [k], sorted."""
    names, rows = np.unique(ids, return_inverse=True)
    sums = np.zeros((len(names), embeddings.shape[1]), np.float32)
    np.add.at(sums, rows, embeddings)
    return unit(sums), names


def open_set(probes: np.ndarray, ids: np.ndarray, means: np.ndarray, names: np.ndarray) -> Roc:
    """TAR is the share of enrolled probes that are accepted under their own name, and no other.

    FAR is the share of the other probes that are accepted under any name.
    """
    scores, rows = nearest(probes, means, 2)
    alone = scores[:, 0] > scores[:, 1] if len(names) > 1 else True
    enrolled, right = np.isin(ids, names), (names[rows[:, 0]] == ids) & alone
    return Roc.of(np.where(enrolled & ~right, _NEVER, scores[:, 0]), enrolled)


class Identification(AtRates):
    def plan(self, found: Identities) -> Scorer:
        gallery, ids = self._sides(found), found.ids
        probes = ~gallery
        what, fate = "probes have no template", "they count only in the open set"
        matched = np.isin(ids[probes], ids[gallery])
        note_unmatched(found.images.names[probes], matched, what, fate)

        complete = np.intersect1d(ids[probes], ids[gallery])
        half = stream(self.seed, "enrolled").permutation(complete)[: (len(complete) + 1) // 2]
        enrolled = np.isin(ids, half)
        # Any image of a stranger can be a probe, unless it is a template.
        asked = probes if found.gallery is not None else probes | ~enrolled
        strangers = int(np.sum(asked & ~enrolled))
        rates = self._rates(strangers, "probes of unenrolled identities")

        def score(embeddings: np.ndarray) -> Result:
            means, names = enrol(embeddings[gallery], ids[gallery])
            ranks = rank(embeddings[probes], ids[probes], means, names)
            at_far: Result = dict.fromkeys(rates)
            if strangers:
                kept = np.isin(names, half)
                roc = open_set(embeddings[asked], ids[asked], means[kept], names[kept])
                at_far = {key: far and roc.at(far) for key, far in rates.items()}
            return {
                "probes": int(matched.sum()),
                "unmatched_probes": int(np.sum(~matched)),
                "enrolled": len(names),
                "open_set_enrolled": len(half),
                "open_set_strangers": strangers,
                "at_far": at_far,
            } | cumulative(ranks, len(names))

        return score
