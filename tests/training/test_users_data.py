"""Rare classes, deep images and PIL images, from the data to what the user reads."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, log_loss

import dml
from dml.backend import tf
from dml.evaluation.classify import Predictions
from dml.losses import LossBatch, Outputs
from dml.report.tables import percent
from dml.training.cohort import Cohort
from tests import helpers
from tests.helpers import LINEAR, cli


@pytest.fixture
def rare():
    """Two classes that overlap, one with a tenth of the other's images."""
    random = np.random.default_rng(0)
    arrays = {}
    for split, count in (("train", 440), ("test", 220)):
        labels = (np.arange(count) % 11 == 0).astype(int)
        pixels = random.normal(120 + 10 * labels[:, None, None], 30, (count, 4, 4))
        arrays |= {f"x_{split}": pixels.clip(0, 255).astype("u1"), f"y_{split}": labels}
    np.savez("rare.npz", **arrays)
    return "rare.npz"


def test_imbalance_is_shown_and_class_weights_find_the_rare_class(rare):
    command = ("train", "--nets", LINEAR, "--data", rare, "--steps", 300, "--tracking-uri", "none")
    plain = cli(*command, "--out", "plain")
    cli(*command, "--out", "weighted", "--class-weights", "balanced")
    for text in ("test balanced", "majority rate", "90.91%", "Warning: The classes are imbalanced"):
        assert text in plain.stdout
    before, after = (helpers.summary(run)["peers"][0]["test"] for run in ("plain", "weighted"))
    assert before["balanced_accuracy"] < 0.55 and after["balanced_accuracy"] > 0.65
    cli("report", "plain")
    assert "<th>balanced accuracy" in Path("plain/report.html").read_text()


def test_class_weights_give_scikit_learns_weighted_loss(rare):
    loss = {"softmax": {"label_smoothing": 0}}
    plan = helpers.planned(nets=LINEAR, data=rare, loss=loss, class_weights={1: 4})
    labels = plan.dataset.train.labels
    logits = np.random.default_rng(0).normal(size=(len(labels), 2)).astype("f4")
    batch = LossBatch(tf.one_hot(labels, 2), None, None, None)
    terms = Cohort(plan).members[0].objective.heads.task_terms(Outputs(logits, logits), batch)
    expected = log_loss(labels, tf.nn.softmax(logits).numpy(), sample_weight=1 + 3 * labels)
    assert float(terms["softmax"]) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(dml.InputError, match="Unknown class 'one'"):
        helpers.planned(nets=LINEAR, data=rare, class_weights={"one": 4})


def test_the_balanced_accuracy_is_scikit_learns_and_a_miss_never_reads_as_100():
    random = np.random.default_rng(0)
    labels, scores = random.choice(4, 200, p=[0.7, 0.2, 0.06, 0.04]), random.normal(size=(200, 4))
    metrics = Predictions.of(scores, labels).metrics()
    assert metrics["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(labels, scores.argmax(1))
    )
    assert metrics["majority_rate"] == np.mean(labels == 0)
    assert [percent(1 - 1e-6), percent(1 - 1e-6, 2), percent(1)] == ["99.9%", "99.99%", "100.0%"]


def test_a_thermal_band_is_learned_and_goes_with_the_model(shapes):
    for file in shapes.rglob("*.png"):
        (path := Path("set", file.relative_to(shapes))).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(7600 + np.asarray(Image.open(file).convert("L"), "u2")).save(path)
    run = helpers.train(nets=helpers.NORMED, data="set", steps=80, out="run")
    accuracy = run.summary["peers"][0]["test"]["accuracy"]
    assert accuracy > 0.8
    assert cli("export", "run", "--format", "tflite", "--out", "m.tflite").exit_code == 0
    model, file = dml.load("m.tflite"), Path("set/test/down/0.png")
    assert model.evaluate("set/test")["accuracy"] == accuracy
    forms = model.probabilities([file, Image.open(file), np.asarray(Image.open(file))])
    assert np.array_equal(forms, forms[[0, 0, 0]])


def test_pil_images_of_any_size_train_and_predict_as_their_files_do(shapes):
    files = sorted(shapes.glob("train/*/*.png"))
    images, labels = [Image.open(file) for file in files], [file.parent.name for file in files]
    images[0] = images[0].resize((20, 30)).convert("P")
    run = helpers.train(nets=LINEAR, data={"x": images, "y": labels})
    assert run.summary["classes"] == helpers.CLASSES and sum(run.summary["images"].values()) == 120
    model = dml.load(run)
    assert np.array_equal(model.embeddings(images[1]), model.embeddings(files[1]))
    assert model.predict(images[1:3]) == [row | {"path": None} for row in model.predict(files[1:3])]
