"""Each probe ranks the enrolled identities: all of them, and then only half, as an open set."""

import numpy as np

from dml.data.seeds import stream
from dml.evaluation.identification import enrol, open_set
from dml.evaluation.retrieval import rank
from dml.matching.identities import Identities
from dml.matching.protocol import Result, Scorer, cumulative, note_unmatched
from dml.matching.rates import AtRates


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
