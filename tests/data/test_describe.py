import json

import numpy as np
import pytest
from PIL import Image

from tests.helpers import cli, refusal


@pytest.fixture
def flawed(tree):
    root = tree({"train/a": 4, "train/b": 2, "test/a": 2, "test/new": 1})
    Image.new("RGB", (30, 20)).save(root / "train/b/large.png")
    (root / "train/a/empty.jpg").touch()
    with Image.open(root / "train/a/1.png") as image:
        image.save(root / "test/a/copy.bmp")
    return root


def test_it_reports_splits_classes_sizes_bad_files_and_leaks(flawed):
    found = json.loads(cli("data", flawed, "--json").stdout)
    train, test = found["splits"]["train"], found["splits"]["test"]
    assert found["layout"] == "class folders"
    assert (train["classes"], test["classes"]) == ({"a": 4, "b": 3}, {"a": 3, "new": 1})
    assert train["sizes"] == {"smallest": [6, 8], "median": [6, 8], "largest": [20, 30]}
    assert [bad["name"] for bad in train["unreadable"]] == ["a/empty.jpg"]
    assert found["identical"] == [
        {"split": "test", "name": f"{flawed}/test/a/copy.bmp", "train": f"{flawed}/train/a/1.png"}
    ]
    text = cli("data", flawed).stdout
    for fact in ("7 colour images in 2", "6x8 to 20x30", "jpg: it is empty", "lacks: new", "copy"):
        assert fact in text


def test_images_that_differ_in_one_pixel_are_not_identical(npz):
    x = np.zeros((2, 300, 300), np.uint8)
    other = x.copy()
    other[0, 5, 5] = 1
    found = json.loads(
        cli("data", npz(x=x, y=[0, 1], x_test=other, y_test=[0, 1]), "--json").stdout
    )
    assert [pair["name"] for pair in found["identical"]] == ["x_test[1]"]


def test_a_png_with_the_pixels_of_a_large_jpeg_is_identical(tree):
    root = tree({"train/a": 1, "test/a": 0}, shape=(256, 256, 3))
    Image.open(root / "train/a/0.png").save(root / "train/a/photo.jpg")
    Image.open(root / "train/a/photo.jpg").save(root / "test/a/photo.png")
    [pair] = json.loads(cli("data", root, "--json").stdout)["identical"]
    assert pair["train"].endswith("photo.jpg")


def test_the_sheet_has_a_row_for_each_class(npz):
    colours = np.array([[255, 0, 0], [0, 0, 255]] * 20, np.uint8)
    path = npz(x=np.tile(colours[:, None, None], (1, 5, 5, 1)), y=["red", "blue"] * 20)
    assert cli("data", path, "--sheet", "sheet.png").exit_code == 0
    last_column = np.asarray(Image.open("sheet.png"))[:, -30]
    assert last_column[[30, -30]].tolist() == [[0, 0, 255], [255, 0, 0]]
    for sheet in ("nowhere/sheet.png", "sheet.xyz"):
        assert "Name a .png" in refusal("data", path, "--sheet", sheet)
