"""Two logical CPU devices as towers."""

import numpy as np
import pytest

import dml
from dml.backend import keras
from dml.private_api import all_layers
from tests.helpers import (
    LINEAR,
    NORMED,
    PLAIN,
    assert_same_arrays,
    fit_on_towers,
    last_checkpoint,
    train,
)


def test_one_tower_and_two_learn_the_same_and_count_each_image_once(shapes):
    keys = {"nets": [PLAIN, LINEAR], "data": str(shapes), "steps": 20, "augment": "strong"}
    keys |= {"average": 0.9, "batch_size": 16}
    one = train(**keys)
    _, two = fit_on_towers("two", **keys)

    assert_same_arrays(last_checkpoint("two"), last_checkpoint(one.folder), atol=2e-5)
    for actual, expected in zip(two["peers"], one.summary["peers"], strict=True):
        assert actual["test"] == pytest.approx(expected["test"], abs=1e-5)  # 45 images, padded


def test_batch_norm_statistics_agree_before_a_save(shapes):
    loop, _ = fit_on_towers(
        "two", nets=NORMED, data=str(shapes), steps=4, average=0.5, finish=False
    )
    batch_norm_variables = loop.cohort.peers[0].batch_norm_variables()
    assert len(batch_norm_variables) == 4
    for variable in batch_norm_variables:
        np.testing.assert_array_equal(*variable.values)


def test_each_tower_draws_its_own_dropout(shapes):
    loop, _ = fit_on_towers("two", nets=NORMED, data=str(shapes), steps=1)
    (state,) = loop.cohort.peers[0]._generators
    assert not np.array_equal(*state.values)


def test_bfloat16_learns_and_saves_a_float32_model(shapes):
    run = train(nets=[NORMED, PLAIN], data=shapes, steps=40, precision="bfloat16")
    model = dml.load(run)
    assert model.evaluate(shapes)["accuracy"] > 0.8
    saved = keras.saving.load_model(f"{run.folder}/models/normed-0.keras")
    assert {layer.compute_dtype for layer in all_layers(saved)} == {"float32"}


def test_more_gpus_than_there_are(shapes):
    with pytest.raises(dml.InputError, match="GPUs here, not 16"):
        train(nets=LINEAR, data=shapes, gpus_per_worker=16)
