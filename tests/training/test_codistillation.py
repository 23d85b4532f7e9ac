"""Pretrained starts, and peers that learn from each other's stored answers at their own pace."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dml import nets, tasks
from dml.nets.base import Features, FineTuning, Net, Normalisation, Pretrained
from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from dml.system.backend import keras
from dml.training.devices.towers import Towers
from dml.training.trainer import Trainer
from tests import fake_hub, helpers
from tests.helpers import refusal

BLIND = "tests.tiny:blind"


@dataclass(frozen=True, kw_only=True)
class Bars(Pretrained):
    """Filters that find the shapes."""

    def download(self, net):
        pass

    def load_into(self, network):
        kernel = np.zeros((7, 7, 3, 3))
        kernel[2:5, :, :, 0] = kernel[:, 2:5, :, 1] = 1 / 63
        kernel[2:5, 2:5, :, 2] = 1 / 27
        network.get_layer("stem").set_weights([kernel])


@pytest.fixture
def bars(monkeypatch):
    def build(images, variant):
        x = keras.layers.Conv2D(3, 7, use_bias=False, name="stem")(images)
        return Features(keras.layers.GlobalMaxPooling2D()(x))

    weights = {100: Bars(source="imagenet", normalisation=Normalisation())}
    tuning = FineTuning(short_run_rate=0.002, frozen_stages={"stem": ("stem/*",)})
    monkeypatch.setitem(
        nets.NETS, "bars", Net("bars", "", build, weights=weights, fine_tuning=tuning)
    )


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Smooth colour images, which count as photos."""
    root, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for index in range(24):
        (folder := root / "ab"[index % 2]).mkdir(exist_ok=True)
        coarse = Image.fromarray(random.integers(60, 200, (4, 4, 3), np.uint8))
        coarse.resize((180, 180), Image.Resampling.BICUBIC).save(folder / f"{index}.png")
    return str(root)


@pytest.fixture
def more(tmp_path):
    return helpers.write_shapes(tmp_path, [("more", 40)], seed=5) / "more"


def trainer(folder="run", **keys):
    plan = helpers.planned(**{"batch_size": 16, "steps": 12, "init": "pretrained"} | keys)
    return Trainer(plan, RunFolder(storage_path(folder)), Towers(), lambda event: None)


def test_on_photos_a_net_starts_from_its_weights_and_a_new_one_keeps_its_own_ways(bars, photos):
    plan = helpers.planned(peers="bars,inception", data=photos)
    pretrained, new = plan.peers
    assert pretrained.pretrained and pretrained.image_size == (160, 160)
    assert (pretrained.optimizer.learning_rate, pretrained.optimizer.multipliers) == (
        0.002,
        {"stem/*": 0},
    )
    alone = helpers.planned(peers="inception", data=photos).peers[0]
    assert (new.net, new.image_size, new.optimizer) == (alone.net, (96, 96), alone.optimizer)
    assert plan.codistils and helpers.planned(**plan.recipe.model_dump()).recipe == plan.recipe


@pytest.mark.parametrize(
    "keys", [{"init": "random"}, {"data.version": 2}, {"peers.0.init": "random"}]
)
def test_the_old_way_is_one_setting(bars, photos, keys):
    settings = [f"--set={key}={value}" for key, value in keys.items()]
    plan = helpers.cli(
        "train", "--nets", "bars,bars", "--data", photos, "--dry-run", *settings
    ).stdout
    is_one_peer = "peers.0.init" in keys
    assert plan.count("from imagenet") == is_one_peer and ("mutual_kl" in plan) != is_one_peer


def test_small_images_and_the_papers_loss_stay_as_they_were(bars, photos, shapes):
    assert not helpers.planned(peers="bars", data=str(shapes)).peers[0].pretrained
    (edge,) = helpers.planned(peers="bars,inception", data=photos, transfer="kl").peers[0].edges
    assert (edge.term, edge.loss.temperature, edge.loss.weight) == ("mutual_kl", 1, 1)


def test_without_the_weights_it_stops_and_names_both_cures(photos):
    message = refusal("train", "--nets", "resnet,inception", "--data", photos)
    assert "hf download timm/resnet18.a1_in1k" in message and "--init random" in message


def test_the_head_is_fitted_before_the_first_step_and_a_twin_has_it_too(bars, shapes):
    run = helpers.train(
        peers=["bars", BLIND], data=shapes, init="pretrained", steps=1, baseline=True
    )
    peer = run.summary["peers"][0]
    assert peer["test"]["accuracy"] > 0.9 and peer["baseline"]["test"]["accuracy"] > 0.9


def test_a_peer_that_knows_nothing_is_taught_and_not_heard(bars, shapes, more):
    loop = trainer(peers=["bars", BLIND], data={"source": str(shapes), "unlabelled": str(more)})
    good, blind = (peer.objective.stored.variables for peer in loop.cohort.peers)
    assert float(good["skill"]) > 20 * float(blind["skill"])
    assert float(good["need"]) == 0 and float(blind["need"]) > 0.9
    dataset = loop.plan.dataset
    truth = [helpers.CLASSES.index(Path(p).parent.name) for p in dataset.unlabelled.images.paths()]
    heard, said = (blind[key].numpy()[len(dataset.train) :] for key in ("heard", "logits"))
    assert (said.argmax(axis=1) == truth)[heard > 0].mean() > 0.95
    assert np.ptp(np.bincount(truth, heard)) < 0.1 * heard.sum()
    assert not blind["heard"].numpy()[: len(dataset.train)].any()


def test_a_better_peer_learns_exactly_as_it_would_alone(bars, shapes):
    peers = [{"net": "bars", "name": "a", "every": 3}, {"net": BLIND, "every": 1}]
    helpers.train(peers=peers, data=shapes, init="pretrained", steps=9, baseline=True, out="run")
    arrays = helpers.last_checkpoint("run")
    own, twins = (arrays[f"{name}/weights/logits/kernel"] for name in ("a", "a-alone"))
    assert np.array_equal(own, twins)
    history = [json.loads(line) for line in Path("run/history.jsonl").read_text().splitlines()]
    assert any("train/loss" in record["metrics"] for record in history if record["member"] == "a")


def test_a_slow_peer_sits_out_batches_unless_the_loss_is_live(shapes):
    peers = [helpers.PLAIN, "resnet8"]
    loop = trainer(peers=peers, steps=1600, data=str(shapes), mutual="codistil")
    quick, slow = loop.cohort.peers
    assert (quick.every, slow.every) == (1, 16)
    loop._step(0, loop._read(0), False)
    before = slow.read_weights()
    assert list(loop._step(1, loop._read(1), False)[0]) == [quick.name]
    assert all(map(np.array_equal, before, slow.read_weights()))
    short = trainer(peers=peers, steps=300, data=str(shapes), mutual="codistil")
    assert short.cohort.peers[1].every == 3
    assert {
        p.every
        for p in trainer(peers=peers, steps=1600, data=str(shapes), mutual="kl").cohort.peers
    } == {1}


@pytest.mark.parametrize("stop", [4, 5])
def test_it_resumes_exactly_at_a_refresh_and_between_a_slow_peers_steps(bars, shapes, more, stop):
    keys = {
        "peers": [{"net": "bars", "every": 3}, {"net": helpers.NORMED, "every": 1}],
        "data": {"source": str(shapes), "unlabelled": str(more)},
        "mutual": {"codistil": {"refreshes": 2}},
        "keep_start": 0.5,
    }
    trainer("whole", **keys).fit()
    first = trainer("parts", **keys)
    assert first.fit(lambda: first.done == stop - 1) is None
    assert (second := trainer("parts", **keys)).done == stop and second.fit()
    helpers.assert_same_arrays(*map(helpers.last_checkpoint, ("parts", "whole")))


def test_with_other_images_the_stored_answers_are_made_anew(bars, shapes, more):
    keys = {"peers": ["bars", BLIND], "data": {"source": str(shapes), "unlabelled": str(more)}}
    assert trainer(**keys).fit(lambda: True) is None
    (more / "down/0.png").unlink()
    resumed = trainer(**keys)
    stored, dataset = resumed.cohort.peers[1].objective.stored.variables, resumed.plan.dataset
    assert resumed.done == 1 and len(stored["heard"].numpy()) == len(dataset.train) + 119
    assert stored["heard"].numpy().any() and stored["embeddings"].numpy().any()


def test_a_net_that_ends_in_a_wide_layer_labels_images(shapes, more):
    source = {"source": str(shapes), "unlabelled": str(more), "image_size": 64}
    loop = trainer(peers=[helpers.NORMED], data=source, steps=2)
    assert loop.fit() and loop.cohort.peers[0].objective.stored.variables["heard"].numpy().any()


def test_a_setting_of_the_default_loss_adds_no_other(people):
    flags = ("--loss=triplet", "--set=data.hold_out=identities", "--set=mutual.distances.weight=6")
    plan = helpers.cli("train", "--nets=resnet8,resnet8", "--data", people, "--dry-run", *flags)
    assert "triplet, mutual_distances\n" in plan.stdout


def test_two_towers_store_what_one_does(shapes, more):
    keys = {"peers": [helpers.PLAIN], "data": {"source": str(shapes), "unlabelled": str(more)}}
    keys |= {"steps": 6, "batch_size": 16, "init": "random"}
    helpers.fit_on_towers("two", **keys)
    trainer("one", **keys).fit()
    two, one = map(helpers.last_checkpoint, ("two", "one"))
    assert any(array.any() for key, array in one.items() if key.endswith("/heard"))
    helpers.assert_same_arrays(two, one, atol=2e-2)


@pytest.mark.slow
def test_a_time_budget_with_same_time_twins_on_multilabel_data(shapes, more):
    source = {"source": str(shapes), "unlabelled": str(more), "task": "multilabel"}
    peers = [fake_hub.transformer(), helpers.LINEAR]
    run = helpers.train(peers=peers, data=source, steps=None, time="1s", baseline_time=True)
    assert all(peer["baseline_time"]["steps"] >= 1 for peer in run.summary["peers"])
    recipe = Path(run.folder, "config.yaml").read_text()
    assert "codistil" in recipe and "every: 16" in recipe


@given(st.integers(0, 99), st.floats(0.1, 1))
def test_every_class_keeps_its_surest_share(seed, share):
    soft = np.random.default_rng(seed).dirichlet([0.3, 0.3, 2], 60)
    kept, best = tasks.named("classify").surest(soft, share), soft.argmax(axis=1)
    for label in set(best):
        own = best == label
        assert abs(kept[own].sum() - share * own.sum()) <= 1 and kept[own].any()
        assert soft[own & kept, label].min() > soft[own & ~kept, label].max(initial=0)


def test_what_codistil_cannot_do_is_refused(shapes, people, monkeypatch):
    pair = ("train", "--nets", "resnet8,resnet8", "--transfer", "codistil", "--data")
    assert "use distances" in refusal(*pair, people, "--set", "data.hold_out=identities")
    monkeypatch.setattr("dml.losses.codistil.MAX_VALUES", 1000)
    assert "can store the answers for 7 images" in refusal(*pair, shapes)
