"""Several labels to an image, in every form in which users keep them."""

import csv
import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from dml.data.sources.in_memory import cache_images
from dml.data.sources.labels import LABEL_SEPARATOR, joined, labels_in
from dml.data.sources.layouts import locate
from dml.errors import InputError

CLASSES = ["dent", "red rust", "scratch"]
LABELS = [["dent"], ["dent", "red rust"], [], ["scratch"], ["red rust"], CLASSES]
NUMBERS = [[CLASSES.index(label) for label in labels] for labels in LABELS]
HOT = np.array([[name in labels for name in CLASSES] for labels in LABELS])
AS_TEXT = [list(map(str, numbers)) for numbers in NUMBERS]
BOTH_FLAGS = "--task multilabel.*--task classify"


def image(number):
    if not (path := Path(f"{number}.png")).exists():
        Image.new("L", (2, 2), number).save(path)
    return str(path)


def table(headings, rows, file="m.csv"):
    with Path(file).open("w", newline="", encoding="utf-8") as text:
        csv.writer(text).writerows([headings, *rows])
    return file


def cells(labels, file="m.csv"):
    return table(["path", "labels"], [(image(n), cell) for n, cell in enumerate(labels)], file)


def as_json(records, file="m.json"):
    text = "\n".join(map(json.dumps, records)) if file.endswith("l") else json.dumps(records)
    Path(file).write_text(text)
    return file


def read(source, task=None, version=None, classes=(), split="train"):
    names = locate(str(source), version, task=task).read(classes)[split].names
    return [labels_in(name) for name in names.tolist()]


def whole(labels):
    return [[label] for label in labels]


def test_a_name_is_its_sorted_labels():
    assert joined(["b", "a", "b"]) == f"a{LABEL_SEPARATOR}b" and joined([]) == ""
    assert labels_in(joined(["b", "a"])) == ["a", "b"] and labels_in("") == []


CELLS = {
    **{separator: separator.join for separator in (";", "; ", "|", " | ", ",", ", ", "；", "、")},
    "with a separator at the end": lambda labels: "".join(f"{label};" for label in labels),
    "in another order": lambda labels: ";".join(reversed(labels)),
    "two separators": lambda labels: (", " if len(labels) == 2 else ";").join(labels),
    "Python": repr,
    "a tuple": lambda labels: repr(tuple(labels)) if labels else "",
    "NumPy": lambda labels: str(np.array(labels)),
    "JSON": lambda labels: json.dumps(labels, separators=",:"),
    "no quotes": lambda labels: f"[{', '.join(labels)}]",
}


@pytest.mark.parametrize("form", CELLS)
def test_cells_that_list_labels(form):
    file = cells(written := list(map(CELLS[form], LABELS)))
    assert read(file) == read(file, "multilabel") == LABELS
    written = [cell for cell in written if cell]
    assert read(cells(written), "classify") == read("m.csv", version=2) == whole(written)


@pytest.mark.parametrize(
    "written",
    [
        [",".join(reversed(labels)) for labels in AS_TEXT],  # 1,0 is no decimal number here
        list(map(str, NUMBERS)),
        [str(np.array(numbers, int)) for numbers in NUMBERS],
        [str(row.astype(int).tolist()) for row in HOT],
        [str(row.astype(float)) for row in HOT],
    ],
)
def test_cells_of_numbers(written):
    assert read(cells(written)) == AS_TEXT


def test_words_are_labels_where_few_make_many_combinations(said):
    tags = ["clear", "primary", "road", "water"]
    labels = [list(some) for count in (1, 2, 3) for some in combinations(tags, count)]
    assert read(cells(map(" ".join, labels))) == labels and "at spaces" in said[0]


@pytest.mark.parametrize(
    "classes",
    [
        ["golden retriever", "labrador retriever", "sea lion", "lion"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "tub, vat", "hen"],
    ],
)
def test_the_names_of_classes_stay_whole(classes):
    assert read(cells(classes)) == read("m.csv", "multilabel") == whole(classes)


def test_crossed_words_and_decimal_commas_are_classes():
    fruit = [f"{state} {kind}" for state in ("ripe", "rotten") for kind in ("apple", "pear")]
    for classes in (fruit, ["hot dog", "not hot dog"]):
        assert read(cells(classes)) == whole(classes)
    assert read(cells(["1", "1,0", "2", "2,0", "0"])) == whole("11220")


@pytest.mark.parametrize(
    ("written", "separator"),
    [
        (["daisy", "rose", "daisy rose"], " "),
        (["animal|cat", "animal|dog", "plant|rose"], "|"),
        (["big, red", "big, tan", "red, small", "small, tan"], ", "),
    ],
)
def test_unclear_cells_are_settled_by_the_task(written, separator):
    with pytest.raises(InputError, match=BOTH_FLAGS):
        read(cells(written))
    assert read("m.csv", "multilabel") == [cell.split(separator) for cell in written]
    assert read("m.csv", "classify") == whole(written)


def test_a_blank_is_an_unlabelled_image_but_beside_a_single_label_it_is_unclear():
    assert read(cells(["dent", "", "scratch"])) == [["dent"], ["scratch"]]
    assert read("m.csv", "multilabel") == [["dent"], [], ["scratch"]]
    with pytest.raises(InputError, match=f"Line 3 .* no label.*{BOTH_FLAGS}"):
        read(cells(["dent", "", "dent"]))


def test_an_image_on_several_rows_has_all_their_labels_if_that_is_meant():
    rows = [(image(n), label) for n, labels in enumerate(LABELS) for label in labels or [""]]
    assert read(table(["path", "label"], rows), "multilabel") == LABELS
    with pytest.raises(InputError, match=f"Lines 3 and 4 .*{BOTH_FLAGS}"):
        read(table(["path", "label"], [row for row in rows if row[1]]))
    rows = [(image(0), "dent", "train"), (image(0), "scratch", "test")]
    with pytest.raises(InputError, match="'dent' and 'scratch'"):
        read(table(["path", "label", "split"], rows), "multilabel")


@pytest.mark.parametrize("file", ["m.json", "m.jsonl"])
def test_json_lists(file):
    as_json([{"path": image(n), "labels": labels} for n, labels in enumerate(LABELS)], file)
    assert read(file) == LABELS
    with pytest.raises(InputError, match="several labels: dent, red rust"):
        read(file, "classify")
    assert read(file, version=2)[1] == ['["dent", "red rust"]']


@pytest.mark.parametrize("flags", [(0, 1), (False, True), (0.0, 1.0), (-1, 1), ("", 1)])
def test_columns_of_flags(flags):
    rows = [[image(n), *(flags[flag] for flag in row.tolist())] for n, row in enumerate(HOT)]
    assert read(table(["filename", *CLASSES], rows)) == LABELS
    with pytest.raises(InputError, match=r"Line 3 .* several labels: dent, red rust"):
        read("m.csv", "classify")


def test_no_column_of_flags_is_lost():
    rows = [(image(0), 1, 1, 1), (image(1), 0, 1, 0)]
    assert read(table(["path", "lesion", "a", "b"], rows)) == [["a", "b", "lesion"], ["a"]]
    for stray in ("-1", "n/a", "2"):
        with pytest.raises(InputError, match=f"Line 4 .* '{stray}' under 'edema'"):
            read(table(["path", "edema", "a", "b"], [*rows, (image(2), stray, 0, 0)]))
    noted = [(*row, note) for row, note in zip(rows, ["", "blurred"], strict=True)]
    assert read(table(["path", "a", "b", "c", "note"], noted)) == [["a", "b", "c"], ["b"]]


def test_a_broken_list_is_no_label():
    with pytest.raises(InputError, match="Check its brackets"):
        read(cells(["['a', 'b']", "['a', 'b'"]))


def task(number, *annotations):
    results = [{"result": [{"value": {"choices": c}}] if c else []} for c in annotations]
    return {"data": {"image": image(number)}, "annotations": results}


def test_label_studio_tells_no_choice_from_no_annotation():
    full = [*(task(n, labels) for n, labels in enumerate(LABELS)), task(6)]
    short = [{"image": image(n), "annotation_id": n + 1} for n in range(6)] + [{"image": image(6)}]
    for record, labels in zip(short, LABELS, strict=False):
        if labels:
            record["defects"] = {"choices": labels} if labels[1:] else labels[0]
    headings = ["annotation_id", "defects", "image"]
    rows = [[record.get(heading, "") for heading in headings] for record in short]
    rows = [[json.dumps(cell) if isinstance(cell, dict) else cell for cell in row] for row in rows]
    for file in (as_json(full), as_json(short, "min.json"), table(headings, rows)):
        assert read(file) == LABELS
        with pytest.raises(InputError, match="several labels: dent, red rust"):
            read(file, "classify")


def test_label_studios_single_choices_are_classes_and_disagreement_is_unclear():
    file = as_json([task(0, ["a, b"]), task(1, []), task(2, ["a"]), task(3, ["b"])])
    assert read(file) == read(file, "classify") == whole(["a, b", "a", "b"])
    assert read(file, "multilabel") == [["a, b"], [], ["a"], ["b"]]
    with pytest.raises(InputError, match=BOTH_FLAGS):
        read(as_json([task(0, ["a"], ["b"]), task(1, ["a"])]))


@pytest.mark.parametrize(
    ("column", "feature"),
    [
        (LABELS, {}),
        (list(map(";".join, LABELS)), {}),
        (NUMBERS, {"feature": {"names": CLASSES}, "_type": "List"}),
        (NUMBERS, [{"names": CLASSES}]),
    ],
)
def test_parquet(column, feature):
    images = [Path(image(n)).read_bytes() for n in range(7)]
    metadata = {"huggingface": json.dumps({"info": {"features": {"labels": feature}}})}
    Path("set").mkdir()
    for split, labels in (("train", [*column, None]), ("test", column[:1]), ("val", column[2:3])):
        content = {"image": images[: len(labels)], "labels": labels}
        pq.write_table(pa.table(content, metadata=metadata), f"set/{split}.parquet")
    assert read("set") == LABELS and read("set", split="test") == LABELS[:1]
    assert "validation" not in locate("set").read()
    if not isinstance(column[0], str):
        with pytest.raises(InputError, match=r"Row 1 .* several labels"):
            read("set", "classify")


@pytest.mark.parametrize("kind", ["arrays", "PIL"])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        *((hot, AS_TEXT) for hot in (HOT, HOT * 1.0, 2 * HOT - 1, HOT.astype(int).tolist())),
        (NUMBERS, AS_TEXT),
        ([[0, 2], [1, 2]] * 3, [["0", "2"], ["1", "2"]] * 3),
        (LABELS, LABELS),
        (list(map(set, LABELS)), LABELS),
        (np.array(LABELS, object), LABELS),
    ],
)
def test_arrays_and_lists_in_memory(labels, expected, kind):
    pixels = np.zeros((6, 2, 2), np.uint8)
    images = pixels if kind == "arrays" else list(map(Image.fromarray, pixels))
    source = cache_images({"x": images, "y": labels})
    assert read(source) == expected
    with pytest.raises(InputError, match="--task multilabel"):
        read(source, "classify")


def test_a_split_with_single_labels_follows_the_others(npz):
    x = np.zeros((6, 2, 2), np.uint8)
    source = npz(x_train=x, y_train=HOT, x_test=x[:2], y_test=HOT[[0, 2]])
    assert read(source, split="test") == [["0"], []]
    with pytest.raises(InputError, match=f"Row 1 of y .* no label.*{BOTH_FLAGS}"):
        read(npz(x=x[:2], y=HOT[[0, 2]]))


def test_class_folders_can_be_read_as_labels(tree):
    assert read(tree({"a;b": 1, "c": 1}), "multilabel") == [["a;b"], ["c"]]


def test_spellings_and_the_limit_apply_to_each_label():
    written = ["dent;rust", "dent", "dent;rust", "rust", "Dent.;rust"]
    assert read(cells(written))[-1] == ["dent", "rust"]
    long = ["a" * 200, "b" * 200]
    assert read(cells([*long, ";".join(long)]))[-1] == long
    with pytest.raises(InputError, match="names of up to 255"):
        read(cells(["a;" + "b" * 256]), "multilabel")


def test_a_models_classes_say_how_its_test_data_is_split_and_spelled():
    assert read(cells(["clear road"]), "multilabel", classes=["clear", "road"]) == [
        ["clear", "road"]
    ]
    names = ["a, b", "a, c"]
    assert read(cells(names), "multilabel", classes=names) == whole(names)
    assert read(cells(["Dent;scratch"]), "multilabel", classes=CLASSES) == [["dent", "scratch"]]
