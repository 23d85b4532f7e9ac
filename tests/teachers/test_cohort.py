"""The matrix work of a cohort of frozen teachers, on made-up features."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.neighbors import kneighbors_graph

from dml.data.splitting.folds import folds_of
from dml.tasks.classification import Classification
from dml.teachers.cohort import graph, heads, priority, ridge

CLASSES, TASK = 4, Classification()


def clusters(random, labels, noise, width=24):
    """The unit features of a backbone that sees each class as a noisy point."""
    centres = random.normal(size=(CLASSES, width))
    rows = centres[labels] + noise * random.normal(size=(len(labels), width))
    return ridge.unit(rows - rows.mean(axis=0)).astype(np.float32)


@pytest.mark.parametrize("rows", [7, 60])
def test_a_head_is_scikit_learns_weighted_ridge_regression(rows):
    random = np.random.default_rng(0)
    features, targets = random.normal(size=(rows, 20)), random.random((rows, 3))
    weights, new = random.uniform(0.2, 2, rows), random.normal(size=(5, 20))
    expected = Ridge(0.3).fit(features, targets, weights).predict(new)
    np.testing.assert_allclose(ridge.fit(features, targets, weights, 0.3)(new), expected, atol=1e-4)


def test_held_out_images_do_not_shape_the_principal_features():
    random = np.random.default_rng(0)
    known = ridge.unit(random.normal(size=(40, 10)) * np.arange(1, 11))
    known = np.vstack([known, -known])  # centred and of unit length, as PCA takes them
    features = np.vstack([known, 50 + random.normal(size=(30, 10))])
    actual = ridge.principal(features, np.arange(80), 3)
    expected = ridge.unit(PCA(3).fit(known).transform(features))
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-3)


def test_spreading_reaches_the_closed_form_of_label_spreading():
    random = np.random.default_rng(0)
    features = clusters(random, np.arange(60) % CLASSES, 0.5)
    labels = random.dirichlet(np.ones(CLASSES), 60).astype(np.float32)
    edges = kneighbors_graph(features, 10).toarray() * (features @ features.T).clip(0) ** 3
    walk = (edges + edges.T) / (edges + edges.T).sum(axis=1, keepdims=True)
    expected = 0.4 * np.linalg.solve(np.eye(60) - 0.6 * walk, labels)
    actual = graph.NeighbourGraph(features).spread(labels, np.arange(60))
    np.testing.assert_allclose(actual, expected, atol=5e-3)


def accuracies(seed, noises, weights):
    """Of the cohort on new images, with two labels in a class: alone and together."""
    random, labels = np.random.default_rng(seed), np.arange(808) % CLASSES
    features = [clusters(random, labels, noise) for noise in noises]
    one_hot = np.eye(CLASSES, dtype=bool)[labels[:8]]
    cohort = heads.Heads(features, np.array(weights), one_hot, np.arange(8, 408), TASK)
    lessons = heads.from_labels(one_hot, np.arange(8), TASK), cohort.together(np.arange(8))
    said = (cohort.mean_head(each)(cohort.features[408:]).argmax(axis=1) for each in lessons)
    return [np.mean(each == labels[408:]) for each in said]


def test_peers_gain_from_unlabelled_images_and_from_each_other():
    pair, single = (
        np.mean([accuracies(seed, *cohort) for seed in range(5)], axis=0)
        for cohort in (([2, 2], [0.5, 0.5]), ([2], [1]))
    )
    assert pair[1] > pair[0] + 0.08 and pair[1] > single[1] + 0.08


def test_a_peer_that_knows_nothing_gets_next_to_no_weight():
    random, labels = np.random.default_rng(0), np.eye(CLASSES)[np.arange(40) % CLASSES]
    noise = random.normal(size=labels.shape)
    good, useless = heads.skill(labels + 0.3 * noise, labels), heads.skill(noise, labels)
    centred = [each - each.mean(axis=0) for each in (labels + 0.3 * noise, labels)]
    explained = np.corrcoef(*(each.ravel() for each in centred))[0, 1] ** 2
    assert good == pytest.approx(explained / (1 - explained)) and useless < good / 30
    assert heads.skill(-labels, labels) < 0.01


def test_a_fold_never_reads_the_labels_that_it_is_measured_on():
    random, labels = np.random.default_rng(0), np.arange(120) % CLASSES
    features, fitted = [clusters(random, labels, 1.5)], np.arange(12)

    def lesson(known):
        one_hot = np.eye(CLASSES, dtype=bool)[known]
        return heads.Heads(features, np.ones(1), one_hot, np.arange(20, 120), TASK).together(fitted)

    changed = np.r_[labels[:12], np.zeros(8, int)]
    np.testing.assert_array_equal(lesson(labels[:20]).targets, lesson(changed).targets)
    assert not set(lesson(changed).rows) & set(range(12, 20))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=60))
def test_folds_keep_groups_whole_and_measure_no_class_that_they_did_not_fit(images):
    labels, groups = np.array(images).T
    folds = list(folds_of(labels, groups, 0))
    measured = [row for _, held_out in folds for row in held_out]
    assert len(set(measured)) == len(measured)
    for fitted, held_out in folds:
        assert not set(groups[fitted]) & set(groups[held_out])
        assert set(labels[held_out]) <= set(labels[fitted])


@pytest.mark.parametrize(("count", "expected"), [(1, 0), (2, 12), (7, 42)])
def test_two_labels_in_a_class_are_enough_to_measure_each_of_them(count, expected):
    labels = np.arange(6 * count) % 6
    folds = folds_of(labels, np.arange(len(labels)), 0)
    assert sum(len(held_out) for _, held_out in folds) == expected


def test_a_slow_backbone_first_sees_every_class_and_the_least_certain_images():
    labels, unlabelled = np.r_[np.zeros(195, int), 1:6], np.arange(200, 1200)
    order = priority.in_order(labels, unlabelled, unlabelled / 1e4, np.arange(1200, 1300))
    assert sorted(order) == list(range(1300))
    first = order[:25]
    assert set(labels[first[first < 200]]) == set(range(6)) and {1199, 1198, 1200} <= set(first)


def test_a_fast_backbone_carries_a_slow_ones_features_to_the_images_that_it_missed():
    random, labels = np.random.default_rng(0), np.arange(400) % CLASSES
    slow, fast, is_known = clusters(random, labels, 0.3), clusters(random, labels, 0.6), labels < 0
    is_known[:80] = True
    seen = ridge.principal(slow * is_known[:, None], np.flatnonzero(is_known))
    features = priority.completed(seen, is_known, np.ones(400, bool), fast)
    nearest = (features[80:] @ features[:80].T).argmax(axis=1)
    assert np.mean(labels[nearest] == labels[80:]) > 0.97
