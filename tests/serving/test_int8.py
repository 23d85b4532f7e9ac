"""The maths that makes an int8 file exact, and that of the familiarity."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dml.data import outliers
from dml.export.int8.calibration import Calibration
from dml.export.int8.equalisation import equalise
from dml.export.int8.rounding import _rounded
from dml.export.int8.scales import exact_multipliers, mean_divisor
from dml.models import familiarity
from dml.system.backend import keras


def rounded_twice(sums, multiplier):
    """As in Jacob et al. 2018: a 31-bit mantissa with halves up, and a shift with halves away."""
    mantissa, exponent = math.frexp(multiplier)
    high = (sums * round(mantissa * 2**31) + 2**30) >> 31
    return np.sign(high) * ((np.abs(high) + (1 << -exponent >> 1)) >> -exponent)


def rounded_once(sums, multiplier):
    return np.rint(np.float32(sums) * np.float32(multiplier))


def all_sums(multiplier):
    return np.arange(-int(255 / multiplier), int(255 / multiplier))


@given(st.floats(1, 13))
def test_an_exact_multiplier_rounds_every_sum_alike_both_ways(bits):
    (exact,) = exact_multipliers(np.array([wanted := 2**-bits / 1.001]))
    sums = all_sums(exact)
    sums = sums[sums >= 0] if exact > 0.5 else sums  # there, exact halves go up, even below zero
    assert wanted <= exact <= wanted * max(3.01, 2**bits / 2000)
    np.testing.assert_array_equal(rounded_twice(sums, exact), rounded_once(sums, exact))


def test_another_multiplier_does_not():
    sums = all_sums(0.0123)
    assert (rounded_twice(sums, 0.0123) != rounded_once(sums, 0.0123)).mean() > 0.001


@pytest.mark.parametrize("seed", range(3))
def test_weights_that_make_up_for_each_other_beat_the_nearest_levels(seed):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(4, 500, 1)) + 0.1 * random.normal(size=(4, 500, 9))  # as pixels
    filters = random.uniform(-127, 127, (4, 9, 8))
    levels = _rounded(filters, inputs)
    ours, nearest = (np.var(inputs @ (each - filters)) for each in (levels, np.rint(filters)))
    assert ours < nearest / 4
    assert (levels == np.rint(levels)).all() and np.abs(levels).max() <= 127


def test_equalisation_evens_the_channels_out_and_keeps_the_function():
    keras.utils.set_random_seed(0)
    layers, images = keras.layers, keras.Input((8, 8, 3), dtype="uint8")
    norms = [layers.BatchNormalization() for _ in range(3)]
    inner = layers.ReLU()(norms[0](layers.Conv2D(6, 3)(layers.Rescaling(1 / 128, -1)(images))))
    capped = layers.ReLU(1.0)(norms[1](layers.DepthwiseConv2D(3)(inner)))
    shared = norms[2](layers.Conv2D(6, 1)(capped))
    of_mean = layers.Dense(1)(layers.GlobalAveragePooling2D(keepdims=True)(inner))
    model = keras.Model(images, layers.Add()([shared, layers.Conv2D(6, 1)(shared), of_mean]))
    for norm in norms:
        norm.gamma.assign(np.geomspace(0.3, 3, 6))
    pixels = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3), np.uint8)
    before = model(pixels)

    equalise(model, Calibration.of(model, pixels))

    np.testing.assert_allclose(model(pixels), before, atol=1e-5)
    peaks = keras.Model(images, inner)(pixels).numpy().max(axis=(0, 1, 2))
    np.testing.assert_allclose(peaks, peaks.max(), rtol=1e-4)


@pytest.mark.parametrize("count", [6, 70])
def test_one_image_with_freak_activations_sets_no_range(count):
    images = keras.Input((8, 8, 1), dtype="uint8")
    over_200 = keras.layers.ReLU()(keras.layers.Rescaling(1, -200)(images))
    model = keras.Model(images, keras.layers.Conv2D(2, 1)(over_200))
    pixels = np.random.default_rng(0).integers(0, 204, (count, 8, 8, 1), np.uint8)
    pixels[:, 0, 0], pixels[3, 4, 4] = 203, 255
    usual = Calibration.of(model, pixels).without_freaks()
    np.testing.assert_array_equal(usual.images, np.delete(pixels, 3, axis=0))
    np.testing.assert_array_equal(usual.peaks[id(over_200)], np.full((count - 1, 1), 3))
    assert len(Calibration.of(model, pixels).without_freaks(outliers=count - 3).images) == count


def test_the_familiarity_is_fishers_discriminant(monkeypatch):
    monkeypatch.setattr(familiarity, "SHRINKAGE", 1e-9)
    random = np.random.default_rng(0)
    own, other = random.normal(size=(2, 200, 6)) @ random.normal(size=(6, 6))
    own += 1
    kernel, bias = familiarity._discriminant(own, other, random.uniform(1, 2, 6))
    reference = LinearDiscriminantAnalysis().fit(np.vstack([other, own]), np.arange(400) // 200)
    np.testing.assert_allclose(kernel / kernel[0], reference.coef_[0] / reference.coef_[0, 0], 1e-3)
    assert [(x @ kernel + bias).mean() for x in (own, other)] == pytest.approx([1, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("unlabelled", "shift", "spread"), [(0, 0, 0.04), (600, 0, 0.03), (600, 9, 0.05)]
)
def test_the_threshold_accepts_about_19_in_20_new_images(unlabelled, shift, spread):
    """Unlabelled images narrow the spread, and ones that score too well do little harm."""
    random = np.random.default_rng(0)
    draws = ((random.random(50), shift + random.random(unlabelled)) for _ in range(300))
    accepted = 1 - np.array([familiarity.threshold(*draw) for draw in draws])
    assert accepted.mean() == pytest.approx(0.95, abs=0.07 if shift else 0.01)
    assert accepted.std() < spread


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 8, 1), (10, 100, 3), (64, 40, 3)])
def test_outliers_suit_any_images_and_are_the_same_each_time(shape):
    images = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    made = outliers.synthesise(images, 12)
    assert (made.shape, made.dtype) == ((12, *shape), np.uint8)
    assert outliers.mild(images).shape[1:] == shape
    np.testing.assert_array_equal(made, outliers.synthesise(images, 12))


@pytest.mark.parametrize("least", [3.2, 41.0, 130.5, 900.1])
def test_every_size_of_feature_map_gets_an_even_divisor_that_loses_at_most_a_bit(least):
    divisors = np.array([mean_divisor(least, count) for count in range(1, 1025)])
    assert (divisors % 2 == 0).all() and least <= divisors.min() <= divisors.max() <= 2 * least + 4
