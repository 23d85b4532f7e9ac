import threading
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dml.data import Batches, prefetched
from dml.errors import InputError


@pytest.fixture
def batches(npz, load):
    """Batches of `images`, each of which is its own class."""

    def batches(images, augment, size=None, seed=0):
        labels = np.arange(len(images))
        data = load(npz(x=images, y=labels, x_val=images, y_val=labels), augment=augment)
        return Batches(data, size or len(images), seed)

    return batches


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def test_each_epoch_is_a_fresh_seeded_permutation(batches):
    images = noise(22, 4, 4, 3)

    def epoch(number, seed=0):
        source = batches(images, "none", size=5, seed=seed)
        assert source.steps_per_epoch == 4
        seen = []
        for batch in map(source.at, range(4 * number, 4 * number + 4)):
            seen += batch.labels.argmax(1).tolist()
            assert np.array_equal(batch.images, images[seen[-5:]])
            assert np.array_equal(batch.labels, np.eye(22)[seen[-5:]])
        assert len(set(seen)) == 20
        return tuple(seen)

    assert epoch(1) == epoch(1)
    assert len({epoch(0), epoch(1), epoch(10**9), epoch(0, seed=1)}) == 4


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from(["shift", "photo", "strong"]),
    st.sampled_from([1, 3]),
    st.integers(1, 9),
    st.integers(0, 10**7),
    st.slices(9),
)
def test_a_share_equals_the_whole_batch_sliced(batches, preset, channels, size, step, rows):
    images = noise(11, 9, 12, channels)
    whole = batches(images, preset, size).at(step)
    share = batches(images, preset, size).at(step, rows)
    assert (share.images.dtype, share.labels.dtype) == (np.uint8, np.float32)
    assert np.array_equal(share.images, whole.images[rows])
    assert np.array_equal(share.labels, whole.labels[rows])


def test_a_share_reads_only_its_own_images(tree, load):
    root = tree({f"train/{n}": 1 for n in range(8)} | {"val/0": 1})
    first, second = (Batches(load(root, augment="strong"), 8, 0) for _ in range(2))
    order = Batches(load(root, augment="none"), 8, 0).at(0).labels.argmax(1)
    expected = first.at(0).images[1:4]
    for label in order[4:]:
        Path(root, f"train/{label}/0.png").unlink()
    assert np.array_equal(second.at(0, slice(1, 4)).images, expected)


@pytest.mark.parametrize(
    ("preset", "side", "reach", "flips"),
    [("shift", 8, 1, [1]), ("shift", 28, 2, [1]), ("photo", 32, 4, [1, -1])],
)
def test_presets_give_exactly_the_reflected_crops(preset, side, reach, flips, batches):
    image = noise(side, side, 3)
    padded = np.pad(image, ((reach, reach), (reach, reach), (0, 0)), "reflect")
    crops = {
        padded[top : top + side, left : left + side][:, ::flip].tobytes()
        for top, left in np.ndindex(2 * reach + 1, 2 * reach + 1)
        for flip in flips
    }
    source = batches(np.stack([image] * 64), preset)
    assert {row.tobytes() for step in range(30) for row in source.at(step).images} == crops


def test_mixup_mixes_images_as_it_mixes_labels(batches):
    images = noise(9, 4, 4, 3)
    batch = batches(images, {"preset": "none", "mixup": 2}).at(3)
    assert np.abs(batch.images - np.tensordot(batch.labels, images, 1)).max() < 0.501
    assert np.allclose(batch.labels.sum(1), 1)
    assert (batch.labels > 0).sum(1).tolist() == [2] * 8 + [1]
    assert sorted(batch.labels.argmax(1)) == list(range(9))


@pytest.mark.parametrize(
    ("key", "value", "measure", "low", "high"),
    [
        ("rotate", 30, lambda x, y: np.degrees(np.arctan2(x, y)), -30, 30),
        ("rotate", 30, np.hypot, 10, 10),
        ("scale", 0.3, np.hypot, 7, 13),
        ("shear", 45, lambda x, y: x, -10, 10),
    ],
)
def test_warps_move_a_spot_over_the_stated_range(key, value, measure, low, high, batches):
    images = np.zeros((200, 41, 51), np.uint8)
    images[:, 29:32, 24:27] = 255  # 10 pixels below the centre
    warped = batches(images, {"preset": "none", key: value}).at(0).images[..., 0]
    y, x = ((warped * axis).sum((1, 2)) / warped.sum((1, 2)) for axis in np.mgrid[-20:21, -25:26])
    found = measure(x, y)
    assert [found.min(), found.max()] == pytest.approx([low, high], rel=0.06)


def test_warps_leave_no_blank_corners(batches):
    augment = {"preset": "none", "rotate": 180, "scale": 0.5, "shear": 45}
    assert batches(np.full((50, 6, 20), 200, np.uint8), augment).at(0).images.min() >= 199


def test_erasing_paints_one_box_in_some_images_and_spares_the_source(batches):
    source = batches(np.zeros((200, 20, 20), np.uint8), {"preset": "none", "erase": 0.25})
    for step in range(3):
        boxes = [box for box in source.at(step).images[..., 0] > 0 if box.any()]
        assert 30 < len(boxes) < 70
        for box in boxes:
            assert np.array_equal(box, np.outer(box.any(1), box.any(0)))
            assert 0.01 < box.mean() < 0.37


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        ("foto", "Did you mean 'photo'"),
        ({"mixpu": 1}, "Did you mean 'data.augment.mixup'"),
        ({"shift": 4}, "data.augment.shift"),
    ],
)
def test_bad_augmentation_is_refused(augment, message, load):
    with pytest.raises(InputError, match=message):
        load("digits", augment=augment)


def test_prefetching_keeps_the_order_and_passes_errors_on():
    def load(step):
        time.sleep(0.005 * (step % 2))
        return 1 / (step - 12)

    assert list(prefetched(load, range(3, 12))) == [1 / n for n in range(-9, 0)]
    loads = prefetched(load, range(11, 20))
    assert next(loads) == -1
    with pytest.raises(ZeroDivisionError):
        next(loads)


def test_prefetching_stays_near_and_stops_when_closed():
    before, loaded = set(threading.enumerate()), []
    loads = prefetched(loaded.append, range(1000))
    next(loads)
    time.sleep(0.1)
    loads.close()
    assert 1 < len(loaded) < 10 and set(threading.enumerate()) <= before
