"""`dml label` without its page: the questions, the answers and the table."""

import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dml import data
from dml.config import Data
from dml.data.sources.tables import label_table
from dml.data.sources.tables.label_table import PERSON, Entry
from dml.errors import InputError
from dml.labelling import labels_file
from tests import fake_hub, helpers
from tests.helpers import cli, refusal


def truth(path):
    return Path(path).name.partition("-")[0]


def answer_screens(session, count, labels=lambda path: [truth(path)]):
    asked = []
    for _ in range(count):
        questions = session.questions()
        asked += (batch := questions.batch(session.suspects))
        session.answers.give("tab", {q.path: labels(q.path) for q in batch}, questions.reserved())
    return asked


def rows(file="labels.csv"):
    return {row["path"]: row for row in csv.DictReader(Path(file).read_text().splitlines())}


def prepared(**keys):
    spec = Data(source="labels.csv", unlabelled="labels.csv", validation=0, **keys)
    return data.prepare(spec, 0, need_test=False)


def test_the_table_has_the_answers_a_random_test_split_and_the_other_photos(photos, sit):
    asked = answer_screens(session := sit(photos), 4)
    tests = {q.path for q in asked if q.kind == "test"}
    assert len({q.path for q in asked}) == 48 and len(tests) == 9
    assert all(q.suggested is None for q in asked[:12] + [q for q in asked if q.path in tests])
    assert all(q.suggested for q in asked[12:] if q.kind == "new")
    accuracy = session.questions().accuracy()
    assert accuracy.images == 9 and accuracy.interval[0] < accuracy.score > 0.5

    dataset = prepared(group="none")
    assert set(dataset.test.images.paths()) == tests
    assert (len(dataset.train), len(dataset.unlabelled)) == (39, 72)
    assert list(map(truth, dataset.train.images.paths())) == dataset.train.images.names.tolist()


def test_which_images_are_tested_on_does_not_depend_on_the_answers(photos, sit):
    right = answer_screens(sit(photos), 3)
    wrong = answer_screens(sit(photos, "other.csv"), 3, lambda path: [str(len(path) % 2)])
    assert [q.path for q in right if q.kind == "test"] == [
        q.path for q in wrong if q.kind == "test"
    ]


def test_two_sittings_and_an_editor_lose_nothing_of_each_other(photos, sit):
    first, second = sit(photos), sit(photos)
    one, two, three = (str(photos / f"down-{n}.png") for n in range(3))
    first.answers.give("a", {one: ["down"]}, set())
    second.answers.give("b", {two: ["down"]}, set())
    text = Path("labels.csv").read_text().replace("labelled_by", "labelled_by,note")
    Path("labels.csv").write_text(text.replace("down-2.png,,train,", "down-2.png,square,,,blurred"))
    assert first.answers.undo("a") == [one] and first.answers.undo("a") is None
    labelled = {path: row for path, row in rows().items() if row["label"]}
    assert {path: (row["label"], row["note"]) for path, row in labelled.items()} == {
        "photos/down-1.png": ("down", ""),
        "photos/down-2.png": ("square", "blurred"),
    }
    assert three not in {q.path for q in sit(photos).questions().picks(200)}


def test_a_renaming_merges_classes_and_can_be_undone(photos, sit):
    answer_screens(session := sit(photos), 2)
    before, answers = rows(), session.answers
    counts = answers.classes()
    answers.rename("tab", "down", "ACROSS")
    assert answers.classes() == {
        "across": counts["across"] + counts["down"],
        "square": counts["square"],
    }
    answers.undo("tab")
    assert rows() == before and answers.classes() == counts


def test_a_multilabel_table_tells_no_label_from_not_labelled(photos, sit):
    meaning = {"across": ["bar"], "down": ["bar", "tall, thin"], "square": []}
    answer_screens(sit(photos, task="multilabel"), 3, lambda path: meaning[truth(path)])
    dataset = prepared(group="none")
    assert dataset.classes == ["bar", "tall, thin"] and len(dataset.unlabelled) == 120 - 36
    counts = [len(meaning[truth(path)]) for path in dataset.train.images.paths()]
    assert dataset.train.label_matrix().sum(axis=1).tolist() == counts
    assert sit(photos).state()["multilabel"]


def test_wrong_labels_come_first_and_are_mended_in_the_table_alone(tmp_path, sit):
    folder = helpers.write_shapes(tmp_path, [("sorted", 40)]) / "sorted"
    wrong = str((folder / "down/3.png").rename(folder / "square/wrong.png"))
    session = sit(folder)
    (first, *_) = questions = session.questions().batch(session.suspects)
    assert (first.path, first.labels, first.suggested) == (wrong, ("square",), ["down"])
    session.answers.give("tab", {q.path: q.suggested for q in questions}, set())
    assert rows()["sorted/square/wrong.png"]["label"] == "down" and Path(wrong).exists()
    assert len(rows()) == 120 and not sit(folder).state()["suspects"]


def test_a_held_out_suspect_has_no_suggestion_and_a_new_folder_is_a_class(tmp_path, sit):
    folder = helpers.write_shapes(tmp_path / "split", [("train", 30), ("test", 10)])
    wrong = str((folder / "test/down/3.png").rename(folder / "test/square/wrong.png"))
    session = sit(folder, classes=["Down"])
    assert {q.path: q.suggested for q in session.suspects}[wrong] is None
    session.answers.give("tab", {wrong: ["down"]}, set())
    (folder / "train/new").mkdir()
    (folder / "train/down/0.png").rename(folder / "train/new/0.png")
    assert {*sit(folder, classes=["Down"]).answers.classes()} == {*helpers.CLASSES, "new"}


def test_a_corrected_row_leaves_the_others_model_labelled(photos):
    entries = {str(p): Entry((truth(p),), by=label_table.MODEL) for p in photos.iterdir()}
    Path("labels.csv").write_bytes(label_table.to_csv(entries).replace(b",model", b",me", 1))
    assert data.locate("labels.csv").read()["train"].is_model_labelled.sum() == 119


def test_a_repeated_row_loses_no_label_and_lists_of_one_stay_multilabel(photos, sit):
    answer_screens(sit(photos, task="multilabel"), 1)
    assert prepared(group="none").train.is_multilabel
    path, text = next(p for p, r in rows().items() if r["label"]), Path("labels.csv").read_text()
    Path("labels.csv").write_text(f"{text}{path},,,\n")
    assert sit(photos).state()["labelled"] == 12
    Path("labels.csv").write_text(f"{text}{path},other,,\n")
    assert "a second label" in refusal("label", photos)


@given(
    st.text(min_size=1, max_size=8) | st.sampled_from(["=1+1", "007", "-1", "a;b", "# x", "1.0"])
)
def test_any_name_that_is_accepted_is_read_back_as_it_is(tmp_path_factory, typed):
    try:
        name = label_table.class_name(typed)
    except InputError:
        return
    file, image = tmp_path_factory.mktemp("table") / "labels.csv", f"{name.replace('/', '')}.png"
    if label_table.can_list(image):
        file.write_bytes(label_table.to_csv({image: (entry := Entry((name,), by=PERSON))}))
        assert labels_file.read(file)[0] == {str(file.parent / image): entry}
        assert not any(cell[0] in "=+-@" for cell in [*csv.reader(file.open())][1])


def test_picks_follow_another_tools_table_and_write_nothing(photos, sit):
    command = ("label", photos, "--pick", 9, "--json", "--teacher", fake_hub.transformer())
    first = json.loads(cli(*command).stdout)
    assert {truth(each["path"]) for each in first} == set(helpers.CLASSES)
    assert not Path("labels.csv").exists()
    Path("labels.csv").write_text(
        text := "file;class\n" + "".join(f"{e['path']};{truth(e['path'])}\n" for e in first)
    )
    second = json.loads(cli(*command).stdout)
    assert len({each["path"] for each in first + second}) == 18
    assert {each["suggested"] for each in second} <= set(helpers.CLASSES)
    assert "has not written it" in refusal("label", photos)
    assert Path("labels.csv").read_text() == text


def test_bad_input_is_named(photos, sit, said):
    (empty := Path("empty")).mkdir()
    assert "There are no images in" in refusal("label", empty)
    (empty / "broken.jpg").write_text("no image")
    assert "None of the 1 images" in refusal("label", empty, "--teacher", fake_hub.transformer())
    for index in range(30):
        (photos / f"broken{index}.jpg").write_text("no image")
    (photos / "down-0.png").rename(photos / "two\nlines.png")
    answer_screens(session := sit(photos), 1)
    assert session.state()["unreadable_count"] == 30 and len(rows()) == 119
    assert any(r"'two\nlines.png'" in message for message in said)
    assert "lists other photos" in refusal("label", empty)
    with pytest.raises(InputError, match="cannot name a class"):
        session.answers.add_class("#N/A")
