"""Each query ranks a gallery of images."""

from pathlib import Path

import numpy as np

from dml.evaluation.retrieval import rank
from dml.matching import market
from dml.matching.identities import Identities
from dml.matching.protocol import Protocol, Result, Scorer, cumulative, note_unmatched


class Retrieval(Protocol):
    def _read(self, source: str, path: Path) -> Identities:
        return market.read(path) if market.recognises(path) else super()._read(source, path)

    def plan(self, found: Identities) -> Scorer:
        gallery, ids = self._sides(found), found.ids
        queries = ~gallery
        cameras = [] if found.cameras is None else [found.cameras[queries], found.cameras[gallery]]
        matches = np.bincount(ids[gallery], minlength=ids.max() + 1)[ids[queries]]
        what = "queries have no match in the gallery"
        if cameras:
            views = np.unique(np.c_[ids, found.cameras], axis=0, return_inverse=True)[1].ravel()
            matches -= np.bincount(views[gallery], minlength=views.max() + 1)[views[queries]]
            what += " from another camera"
        note_unmatched(found.images.names[queries], matches > 0, what, "they are left out")

        def score(embeddings: np.ndarray) -> Result:
            searched = embeddings[gallery]
            ranks = rank(embeddings[queries], ids[queries], searched, ids[gallery], *cameras)
            return {
                "queries": int(ranks.matched.sum()),
                "unmatched_queries": int(np.sum(~ranks.matched)),
                "gallery": len(searched),
                "map": float(ranks.ap[ranks.matched].mean()),
                "map_trapezoid": float(ranks.ap_trapezoid[ranks.matched].mean()),
            } | cumulative(ranks, len(searched))

        return score
