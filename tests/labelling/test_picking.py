"""Which images are asked for, on plain features."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dml import tasks
from dml.labelling import picking
from dml.labelling.advice import Advice
from dml.teachers.cohort.ridge import unit


def clusters(sizes, seed=0, noise=0.15):
    random, labels = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    rows = np.eye(16)[labels] + random.normal(0, noise, (len(labels), 16))
    return unit(rows).astype("f4"), labels


@given(st.integers(0, 100), st.integers(0, 5))
def test_each_pick_adds_most_to_the_coverage(seed, labelled):
    features, _ = clusters([10, 6, 4], seed, 0.4)
    known, features = features[:labelled], features[labelled:]
    random = np.random.default_rng(seed)
    need, allowed = random.uniform(0.1, 1, len(features)), random.random(len(features)) < 0.7

    def coverage(rows):
        cosines = features @ np.vstack([known, features[rows]]).T
        return need @ np.exp((cosines.max(axis=1) - 1) / picking.WIDTH)

    picks = picking.picks(features, known, need, 6, allowed)
    assert len(set(picks)) == min(6, allowed.sum()) and allowed[picks].all()
    for count in range(len(picks)):
        best = max(coverage([*picks[:count], row]) for row in np.flatnonzero(allowed))
        assert coverage(picks[: count + 1]) > best - 1e-4


def test_the_first_picks_find_even_the_small_classes():
    features, labels = clusters([200, 100, 30, 15, 15])
    picks = picking.picks(features, features[:0], np.ones(360), 8, np.ones(360, bool))
    assert set(labels[picks]) == {0, 1, 2, 3, 4}


def test_a_backbone_that_sees_nothing_is_not_heard():
    features, labels = clusters([60, 60, 60])
    noise = unit(np.random.default_rng(1).normal(size=features.shape)).astype("f4")
    rows = np.random.default_rng(0).permutation(180)
    given = labels[rows[:24], None] == np.arange(3)
    advice = Advice.fit([noise, features], rows[:24], given, rows[24:], tasks.named("classify"))
    assert advice.weights[0] < 0.05
    assert (advice.probabilities(rows).argmax(axis=1) == labels[rows]).all()
