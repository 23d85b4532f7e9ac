"""The cache of teachers' outputs: it resumes, is shared, and stays small."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from dml.teachers import store

pytestmark = pytest.mark.usefixtures("own_cache")
COUNT = 10 * store.CHUNK_IMAGES + 3


def numbered(computed, fail_from=COUNT):
    def compute(indices):
        if indices[0] >= fail_from:
            raise KeyboardInterrupt
        time.sleep(0.02)
        computed.extend(indices)
        return store.to_records(indices[:, None] * 1.0, None)

    return compute


def test_a_broken_pass_computes_only_what_it_lacks():
    computed, half = [], 5 * store.CHUNK_IMAGES
    with pytest.raises(KeyboardInterrupt):
        store.StoredArray("key", COUNT).completed(numbered(computed, half))
    assert store.StoredArray("key", COUNT).missing() == COUNT - half

    records = store.StoredArray("key", COUNT).completed(numbered(computed))

    assert sorted(computed) == records["embedding"][:, 0].tolist() == list(range(COUNT))
    assert store.StoredArray("another key", COUNT).missing() == COUNT


def test_workers_divide_the_work(own_cache):
    by_worker = [[], [], []]

    def work(computed):
        return store.StoredArray("key", COUNT).completed(numbered(computed))

    with ThreadPoolExecutor(3) as workers:
        results = list(workers.map(work, by_worker))

    assert sorted(np.concatenate(by_worker)) == list(range(COUNT))
    assert all(records["embedding"][:, 0].tolist() == list(range(COUNT)) for records in results)
    assert [file.name for file in own_cache.rglob("*.npy")] == ["all.npy"]


@given(st.sampled_from([2, 99, 100, 101, 100_000]), st.integers(0, 99))
def test_a_record_is_small_and_keeps_the_likeliest_classes_exactly(classes, seed):
    logits = np.random.default_rng(seed).normal(0, 3, (2, classes)).astype("f4")
    records = store.to_records(None, logits)

    restored, expected = softmax(store.logits_of(records, classes), 1), softmax(logits, 1)

    assert records.itemsize <= 804
    top = np.argsort(-logits, axis=1)[:, :100]
    np.testing.assert_allclose(
        np.take_along_axis(restored, top, 1), np.take_along_axis(expected, top, 1), rtol=1e-4
    )
