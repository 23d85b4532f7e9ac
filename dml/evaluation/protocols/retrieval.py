"""CMC and average precision, by the rules of Market-1501 (Zheng et al., 2015).

Ties count against the query, so an embedding that has collapsed to a point scores badly.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dml.evaluation import market
from dml.evaluation.identities import Identities
from dml.evaluation.protocols.base import Protocol, Result, Scorer, note_unmatched
from dml.evaluation.similarity import score_rows

CMC_RANKS = 50


@dataclass(frozen=True)
class Ranks:
    """Every field is [queries]. A query with no match has `first_hit` −1, and APs of 0."""

    first_hit: np.ndarray  # the rank of the best match, from 0
    ap: np.ndarray  # the mean of the precisions at each match, as in torchreid
    ap_trapezoid: np.ndarray  # as in Market-1501's own code

    @property
    def matched(self) -> np.ndarray:
        return self.first_hit >= 0

    def cmc(self, ranks: int) -> np.ndarray:
        """[ranks]: the share of matched queries with a match in the first 1, 2, ... results."""
        hits = self.first_hit[self.matched]
        return np.bincount(hits, minlength=ranks)[:ranks].cumsum() / len(hits)


def rank(
    queries: np.ndarray,
    query_ids: np.ndarray,
    gallery: np.ndarray,
    gallery_ids: np.ndarray,
    query_cameras: np.ndarray | None = None,
    gallery_cameras: np.ndarray | None = None,
) -> Ranks:
    """Search `gallery` [g, d] for each of `queries` [q, d], both of unit float32 rows.

    Gallery items with both the identity and the camera of the query are left out.
    """
    order = np.argsort(gallery_ids, kind="stable")
    starts = np.searchsorted(gallery_ids[order], query_ids, "left")
    ends = np.searchsorted(gallery_ids[order], query_ids, "right")
    count = len(queries)
    ranks = Ranks(np.full(count, -1), np.zeros(count), np.zeros(count))
    for i, scores in enumerate(score_rows(queries, gallery)):
        matches = same = order[starts[i] : ends[i]]
        if query_cameras is not None and gallery_cameras is not None:
            matches = same[gallery_cameras[same] != query_cameras[i]]
        if not len(matches):
            continue
        # A NaN counts against the query too: as a match it comes last, as a rival first.
        hits = np.sort(np.nan_to_num(scores[matches], nan=-2))[::-1]
        scores[same] = -np.inf
        rivals = np.sort(scores[~(scores < hits[-1])])
        found = np.arange(len(hits))
        places = found + len(rivals) - np.searchsorted(rivals, hits, "left")
        precision = (found + 1) / (places + 1)
        before = np.where(places == 0, 1, found / np.maximum(places, 1))
        ranks.first_hit[i] = places[0]
        ranks.ap[i] = precision.mean()
        ranks.ap_trapezoid[i] = (before + precision).mean() / 2
    return ranks


def rank_within(embeddings: np.ndarray, ids: np.ndarray) -> Ranks:
    """Every row is a query against all the others."""
    own_camera = np.arange(len(ids))
    return rank(embeddings, ids, embeddings, ids, own_camera, own_camera)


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


def cumulative(ranks: Ranks, gallery: int) -> Result:
    cmc = ranks.cmc(CMC_RANKS).tolist()
    return {f"rank{k}": cmc[k - 1] for k in (1, 5, 10)} | {"cmc": cmc[:gallery]}
