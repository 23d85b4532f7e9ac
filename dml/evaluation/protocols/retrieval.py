"""Retrieval: each query ranks a gallery of images, which gives the mAP and the CMC curve.

The rules are those of Market-1501 (Zheng et al., 2015), single-query and with no re-ranking. Ties
count against the query, so an embedding that has collapsed to a point scores badly.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from dml.evaluation.identities import Identities, is_market, read_market_retrieval
from dml.evaluation.protocols.base import Protocol, Result, Scorer, check_matches, count_in_gallery
from dml.evaluation.similarity import BELOW_ANY_COSINE, similarity_rows

CMC_RANKS = 50
CMC_METRICS = {"rank1": "rank-1", "rank5": "rank-5", "rank10": "rank-10"}


class Retrieval(Protocol):
    """Ranks the gallery for each query. Where there are cameras, a match must be from another."""

    METRICS: ClassVar = {"map": "mAP", "map_trapezoid": "mAP, trapezoidal"} | CMC_METRICS

    def read_source(self, source: str, path: Path) -> Identities:
        return read_market_retrieval(path) if is_market(path) else super().read_source(source, path)

    def plan(self, identities: Identities) -> Scorer:
        ids, cameras = identities.ids, identities.cameras
        in_gallery = self.gallery_mask(identities)
        is_query = ~in_gallery
        matches = count_in_gallery(ids, in_gallery)
        problem = "queries have no match in the gallery"
        query_cameras = gallery_cameras = None
        if cameras is not None:
            query_cameras, gallery_cameras = cameras[is_query], cameras[in_gallery]
            _, view_ids = np.unique(np.column_stack([ids, cameras]), axis=0, return_inverse=True)
            matches -= count_in_gallery(view_ids.ravel(), in_gallery)
            problem += " from another camera"
        check_matches(identities.images.names[is_query], matches > 0, problem, "they are left out")

        def score(embeddings: np.ndarray) -> Result:
            queries, gallery = embeddings[is_query], embeddings[in_gallery]
            ranks = rank(
                queries, ids[is_query], gallery, ids[in_gallery], query_cameras, gallery_cameras
            )
            return {
                "queries": int(ranks.matched.sum()),
                "unmatched_queries": int(np.sum(~ranks.matched)),
                "gallery": len(gallery),
                "map": float(ranks.ap[ranks.matched].mean()),
                "map_trapezoid": float(ranks.ap_trapezoid[ranks.matched].mean()),
                **ranks.cmc_result(len(gallery)),
            }

        return score

    @classmethod
    def describe(cls, result: Result) -> str:
        return f"{result['queries']:,} queries against a gallery of {result['gallery']:,} images"


@dataclass(frozen=True)
class Ranks:
    """Where each query found its matches. Every attribute has shape [queries].

    Attributes:
        first_hit: The rank of the best match, from 0. It is −1 for a query with no match.
        ap: The average precision as in torchreid: the mean of the precisions at each match.
        ap_trapezoid: The average precision as in Market-1501's own code, by the trapezoid rule.
    """

    first_hit: np.ndarray
    ap: np.ndarray
    ap_trapezoid: np.ndarray

    @property
    def matched(self) -> np.ndarray:
        """Whether each query has a match in the gallery. Those without have APs of 0."""
        return self.first_hit >= 0

    def cmc(self, length: int) -> np.ndarray:
        """Returns the fraction of matched queries with a hit by rank 1, 2, ...: [length]."""
        hits = self.first_hit[self.matched]
        return np.bincount(hits, minlength=length)[:length].cumsum() / len(hits)

    def cmc_result(self, gallery_size: int) -> Result:
        """Returns `CMC_METRICS`, and as `cmc` the curve, which is no longer than the gallery."""
        cmc = self.cmc(CMC_RANKS).tolist()
        return {f"rank{k}": cmc[k - 1] for k in (1, 5, 10)} | {"cmc": cmc[:gallery_size]}


def rank(
    queries: np.ndarray,
    query_ids: np.ndarray,
    gallery: np.ndarray,
    gallery_ids: np.ndarray,
    query_cameras: np.ndarray | None = None,
    gallery_cameras: np.ndarray | None = None,
) -> Ranks:
    """Ranks a gallery by its cosine with each query.

    Args:
        queries: Unit float32 embeddings [q, d].
        query_ids: The queries' identities, [q].
        gallery: Unit float32 embeddings [g, d].
        gallery_ids: The gallery's identities, [g].
        query_cameras: The queries' cameras, [q].
        gallery_cameras: The gallery's cameras, [g]. Gallery images with both the identity and the
            camera of a query are left out of its ranking.
    """
    by_identity = np.argsort(gallery_ids, kind="stable")
    starts = np.searchsorted(gallery_ids[by_identity], query_ids, "left")
    ends = np.searchsorted(gallery_ids[by_identity], query_ids, "right")
    count = len(queries)
    ranks = Ranks(first_hit=np.full(count, -1), ap=np.zeros(count), ap_trapezoid=np.zeros(count))
    for query, scores in enumerate(similarity_rows(queries, gallery)):
        matches = same_identity = by_identity[starts[query] : ends[query]]
        if query_cameras is not None and gallery_cameras is not None:
            matches = same_identity[gallery_cameras[same_identity] != query_cameras[query]]
        if not len(matches):
            continue
        # A NaN counts against the query too: as a match it comes last, as a negative first.
        match_scores = np.sort(np.nan_to_num(scores[matches], nan=BELOW_ANY_COSINE))[::-1]
        scores[same_identity] = -np.inf
        # Only the negatives that are ahead of the worst match need sorting.
        negatives = np.sort(scores[~(scores < match_scores[-1])])
        matches_ahead = np.arange(len(matches))
        negatives_ahead = len(negatives) - np.searchsorted(negatives, match_scores, "left")
        places = matches_ahead + negatives_ahead
        precision = (matches_ahead + 1) / (places + 1)
        precision_before = np.where(places == 0, 1, matches_ahead / np.maximum(places, 1))
        ranks.first_hit[query] = places[0]
        ranks.ap[query] = precision.mean()
        ranks.ap_trapezoid[query] = (precision_before + precision).mean() / 2
    return ranks


def rank_within(embeddings: np.ndarray, ids: np.ndarray) -> Ranks:
    """Ranks all the other images for each image, from unit embeddings [n, d] and identities [n]."""
    cameras = np.arange(len(ids))  # with a camera each, a query leaves out only itself
    return rank(embeddings, ids, embeddings, ids, cameras, cameras)
