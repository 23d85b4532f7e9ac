import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from dml.evaluation import similarity
from dml.evaluation.protocols.retrieval import rank, rank_within
from dml.evaluation.similarity import l2_normalise


def walk_the_list(scores, good):
    """First hit and both APs, by stepping through the sorted gallery. Ties put misses first."""
    first, hits, ap, trapezoid, old_precision = -1, 0, 0.0, 0.0, 1.0
    for place, (_, hit) in enumerate(sorted(zip(-scores, good, strict=True))):
        hits += hit
        precision = hits / (place + 1)
        if hit:
            first = place if first < 0 else first
            ap += precision / good.sum()
            trapezoid += (old_precision + precision) / 2 / good.sum()
        old_precision = precision
    return first, ap, trapezoid


@given(st.integers(0, 999), st.integers(1, 30), st.sampled_from([1, 50, 10**6]))
def test_ranks_match_a_walk_down_the_list_with_ties_cameras_and_any_block(seed, size, block):
    random = np.random.default_rng(seed)
    queries, gallery = (random.choice(np.float32([-0.5, 0.5]), (n, 4)) for n in (9, size))
    ids, cameras = ([random.integers(0, top, n) for n in (9, size)] for top in (4, 2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(similarity, "MAX_SCORES", block)
        ranks = rank(queries, ids[0], gallery, ids[1], *cameras)
    for i, query in enumerate(queries):
        good = ids[1] == ids[0][i]
        kept = ~(good & (cameras[1] == cameras[0][i]))
        expected = walk_the_list(gallery[kept] @ query, good[kept])
        assert (ranks.first_hit[i], ranks.ap[i], ranks.ap_trapezoid[i]) == pytest.approx(expected)


def test_within_one_set_only_the_query_is_dropped_and_ap_is_that_of_scikit_learn():
    random = np.random.default_rng(0)
    embeddings, ids = l2_normalise(random.normal(size=(41, 8))), np.array([*"abcd"] * 10 + ["lone"])
    ranks = rank_within(embeddings, ids)
    for i in range(40):
        good, scores = np.delete(ids == ids[i], i), np.delete(embeddings @ embeddings[i], i)
        assert ranks.ap[i] == pytest.approx(average_precision_score(good, scores))
    assert ranks.first_hit[40] == -1
    assert ranks.cmc(5)[4] == np.mean(ranks.first_hit[:40] < 5)


@pytest.mark.parametrize("value", [0.5, 0, np.nan])
def test_a_collapsed_or_broken_embedding_ranks_every_match_last(value):
    ranks = rank_within(np.full((40, 4), value, np.float32), np.arange(40) // 4)
    assert (ranks.first_hit == 36).all() and ranks.ap.max() < 0.06
