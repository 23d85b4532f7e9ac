"""`dml distil --classes`, and the rule that a model's labels measure nothing."""

import csv
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from dml import data, tasks
from dml.config import Data
from dml.data.sources.tables import label_table
from dml.data.sources.tables.label_table import MODEL, PERSON, Entry
from dml.distiller import class_names, naming
from dml.errors import InputError
from dml.nets.hub import siglip
from dml.system.backend import keras
from dml.teachers.cohort import heads
from dml.teachers.sources.image_text import prompts
from tests import fake_hub, helpers
from tests.helpers import PLAIN, cli, refusal, summary

DESCRIBED = {"cat": "small; furry", "big dog": "", "owl": "a bird, at night"}


@pytest.mark.parametrize(
    "text",
    [
        "cat: small; furry\nbig dog\nowl: a bird, at night\n",
        "\ufeffMy classes,\r\n\r\nClass,Description\r\ncat,small; furry\r\nbig dog,\r\n,\r\n"
        'owl,"a bird, at night"\r\n',
        '# animals\nid;DESCRIPTION;name\n1;"small; furry";cat\n2;;big dog\n3;a bird, at night;owl',
        "cat\tsmall; furry\nbig dog\t\nowl\ta bird, at night",
    ],
)
def test_a_file_of_classes_as_people_save_it(text):
    Path("classes.txt").write_text(text, newline="")
    assert class_names.read("classes.txt") == DESCRIBED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("label: of paper\ncap: red", {"label": "of paper", "cap": "red"}),
        ('# sizes\n#1: small\n12" pipe: large', {"#1": "small", '12" pipe': "large"}),
        ("Flower,Description\ndaisy,white\nrose", {"daisy": "white", "rose": ""}),
        ("crack: a thin line", {"crack": "a thin line"}),
    ],
)
def test_no_class_is_taken_for_a_header_a_comment_or_a_description(text, expected):
    Path("classes.txt").write_text(text)
    assert class_names.read("classes.txt") == expected


@pytest.mark.parametrize("text", ['["a", "b"]', "```\na\nb\n```", 'a,"one\ntwo"\nb,three'])
def test_a_file_of_classes_in_another_form_is_refused(text, shapes):
    Path("classes.txt").write_text(text)
    assert "one plain line" in refusal("distil", "--classes", "classes.txt", "--unlabelled", shapes)


def test_bad_names_are_refused_at_once(shapes):
    def message(classes, *flags):
        return refusal("distil", "--classes", classes, "--unlabelled", shapes, *flags)

    assert "two names or more" in message("cat,") and "names cat twice" in message("cat,Cat")
    assert "Cannot read" in message("missing.txt")
    assert "one class" in message("cat,dog", "--task", "multilabel")
    assert "Give --data, or" in refusal("distil", "--classes", "cat,dog")
    assert prompts("AnnualCrop", "", "satellite photos")[0] == "satellite photos of annual crop"


def test_both_towers_compute_what_keras_layers_do():
    name, weights, layers = fake_hub.siglip(), fake_hub.siglip_weights(), keras.layers
    width, count = fake_hub.WIDTH, fake_hub.HEADS

    def dense(x, key):
        return x @ weights[f"{key}.weight"].T + weights[f"{key}.bias"]

    def norm(x, key):
        normed = np.array(layers.LayerNormalization(epsilon=1e-6)(x))
        return normed * weights[f"{key}.weight"] + weights[f"{key}.bias"]

    def mlp(x, key):
        hidden = keras.activations.gelu(dense(x, f"{key}.mlp.fc1"), approximate=True)
        return dense(np.array(hidden), f"{key}.mlp.fc2")

    def attend(*projected):
        by_head = (each.reshape(1, -1, count, width // count).astype("f4") for each in projected)
        return np.array(keras.ops.dot_product_attention(*by_head)).reshape(-1, width)

    def encode(x, tower):
        x = x + weights[f"{tower}.embeddings.position_embedding.weight"]
        for block in (f"{tower}.encoder.layers.{n}" for n in range(fake_hub.DEPTH)):
            y = norm(x, f"{block}.layer_norm1")
            y = attend(*(dense(y, f"{block}.self_attn.{role}_proj") for role in "qkv"))
            x = x + dense(y, f"{block}.self_attn.out_proj")
            x = x + mlp(norm(x, f"{block}.layer_norm2"), block)
        return x

    image = np.random.default_rng(0).uniform(0, 255, (1, 12, 12, 3)).astype("f4")
    pixels = np.float32((image / 255 - fake_hub.MEAN) / fake_hub.DEVIATION)
    key, head = "vision_model.embeddings.patch_embedding", "vision_model.head"
    x = np.array(keras.ops.conv(pixels, weights[f"{key}.weight"].transpose(2, 3, 1, 0), 4))
    x = encode(x.reshape(-1, width) + weights[f"{key}.bias"], "vision_model")
    x = norm(x, "vision_model.post_layernorm")
    parts = (np.split(weights[f"{head}.attention.in_proj_{k}"], 3) for k in ("weight", "bias"))
    inputs = zip([weights[f"{head}.probe"][0], x, x], *parts, strict=True)
    x = dense(attend(*(x @ w.T + b for x, w, b in inputs)), f"{head}.attention.out_proj")
    (of_image,) = x + mlp(norm(x, f"{head}.layernorm"), head)
    ids = sentencepiece.SentencePieceProcessor(model_proto=fake_hub.tokenizer()).encode("a bar")
    x = weights["text_model.embeddings.token_embedding.weight"][(ids + 8 * [1])[:8]]
    x = encode(x, "text_model")
    of_text = dense(norm(x, "text_model.final_layer_norm"), "text_model.head")[-1]

    ours = siglip.image_embedder(name)[0](image)[0], siglip.embed_texts(name, ["A bar."])[0]
    for own, expected in zip(ours, (of_image, of_text), strict=True):
        assert own @ expected / np.linalg.norm(expected) > 0.995


@given(st.integers(0, 1000), st.integers(2, 6))
def test_every_class_gets_a_first_label_and_the_surest_images(seed, classes):
    random = np.random.default_rng(seed)
    probabilities = softmax(
        random.normal(size=(4 * classes, classes)) + 2 * random.normal(size=classes), 1
    )
    kept, labels = naming.surest(probabilities), probabilities.argmax(axis=1)
    assert set(kept.values()) == set(range(classes))
    for label in set(labels):
        own = {row: row in kept and kept[row] == label for row in np.flatnonzero(labels == label)}
        by_sureness = [own[row] for row in sorted(own, key=lambda row: -probabilities[row, label])]
        assert by_sureness == sorted(by_sureness, reverse=True)


@pytest.mark.parametrize(("right", "slope"), [(1, 1), (0.5, 0.5), (0, 0)])
def test_names_count_as_far_as_they_prove_right(right, slope):
    random = np.random.default_rng(0)
    truth = random.integers(4, size=2000)
    said = np.eye(4)[np.where(random.random(2000) < right, truth, random.integers(4, size=2000))]
    lesson = heads.from_labels(np.eye(4)[truth], np.arange(2000), tasks.named("classify"))
    kernel, _ = lesson.head_for(said, are_answers=True)
    np.testing.assert_allclose(kernel, slope * np.eye(4), atol=0.04)


def test_a_models_labels_are_never_held_out(shapes):
    files = sorted(shapes.glob("train/*/*.png"))
    by = {str(file): PERSON if n % 4 == 0 else MODEL for n, file in enumerate(files)}
    entries = {path: Entry((Path(path).parent.name,), by=who) for path, who in by.items()}
    Path("labels.csv").write_bytes(label_table.to_csv(entries))
    dataset = data.prepare(Data(source="labels.csv"), 0, need_test=True)
    held_out = dataset.test.images.paths() + dataset.validation.images.paths()
    assert {by[path] for path in held_out} == {PERSON}
    tested = data.reading.test_images(Data(source="labels.csv"), 0, helpers.CLASSES)
    assert [by[path] for path in tested.paths()] == 30 * [PERSON]

    Path("labels.csv").write_text(Path("labels.csv").read_text().replace(PERSON, "Model"))
    assert not data.prepare(Data(source="labels.csv"), 0, need_test=False).validation
    with pytest.raises(InputError, match="Model-labelled images cannot be a test split"):
        data.prepare(Data(source="labels.csv"), 0, need_test=True)


@pytest.fixture
def distil(monkeypatch, shapes):
    monkeypatch.setattr("dml.plan.time_budget.SECONDS_TO_FINISH", 1e6)
    monkeypatch.setattr("dml.training.step.trial.MAX_TRIAL_STEPS", 3)
    teachers = (f"--teacher={name}" for name in (fake_hub.transformer(), fake_hub.siglip()))
    flags = (*teachers, "--set=teachers.0.image_size=12", "--nets", PLAIN, "--max-size", "12kB")
    return (
        "distil",
        "--unlabelled",
        shapes / "train",
        *flags,
        "--out",
        "out",
        "--tracking-uri",
        "none",
    )


@pytest.mark.slow
def test_names_alone_give_a_file_a_sheet_and_labels_but_no_accuracy(distil):
    result = cli(*distil, "--classes", "across,down,<b>square")
    assert result.exit_code == 0, result.stderr
    assert "accuracy is not known" in result.stdout and "dml label" in result.stdout
    delivery = summary("out")["result"]
    assert not {"headline", "test"} & {key for key, value in delivery.items() if value}
    rows = list(csv.DictReader(Path("out/model_labels.csv").read_text().splitlines()))
    assert len(rows) == 120 and {row["labelled_by"] for row in rows} == {"model"}
    for each in delivery["model_labels"]["classes"]:
        own = {row["path"] for row in rows if row["label"] == each["name"]}
        assert each["images"] == len(own) and own >= set(each["examples"])
    page = Path("out/report.html").read_text()
    assert "taken to be" in page and "&lt;b&gt;square" in page and "<b>square" not in page
    assert "model-labelled" in refusal("evaluate", "out", "--data", "out/model_labels.csv")

    Path("out/model_labels.csv").write_text("corrected")
    assert cli(*distil, "--classes", "across,down,<b>square").exit_code == 0
    assert Path("out/model_labels.csv").read_text() == "corrected"


@pytest.mark.slow
def test_with_labels_names_that_know_nothing_are_hardly_heard(distil, shapes):
    assert "No training image has the label oval" in refusal(
        *distil, "--data", shapes, "--classes", "oval"
    )
    result = cli(*distil, "--data", shapes, "--classes", "Across,Down")
    assert result.exit_code == 0, result.stderr
    delivery = summary("out")["result"]
    (names,) = (each for each in delivery["cohort"] if each.get("reads_names"))
    assert names["weight"] < 0.2 and delivery["teacher"]["test"]["accuracy"] > 0.8
