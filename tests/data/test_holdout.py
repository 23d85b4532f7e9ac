import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dml.data.holdout import held_out


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 40), min_size=2, max_size=12), st.floats(0.01, 0.99))
def test_each_class_gives_its_share_and_keeps_an_image(counts, fraction):
    random, counts = np.random.default_rng(0), np.array(counts)
    labels = random.permutation(np.repeat(np.arange(len(counts)), counts))
    taken = np.bincount(labels[held_out(labels, fraction, random)], minlength=len(counts))
    assert (taken < counts).all() and (np.abs(taken - fraction * counts) <= 1).all()
    assert taken.any() == (counts > 1).any()


def test_many_tiny_classes_still_give_the_fraction():
    random = np.random.default_rng(0)
    assert held_out(np.repeat(np.arange(242), 10), 0.1, random).sum() == 242
    assert held_out(np.repeat(np.arange(100), 3), 0.1, random).sum() == 30
