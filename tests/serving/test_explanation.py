"""Class activation maps, on images in which the object's place is known."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dml
from dml.inference.explanation import Explainer
from tests import browser, helpers
from tests.helpers import cli, refusal

pytestmark = pytest.mark.slow
SIDE, SPOT = 32, 8
COLOURS = {"red": (230, 30, 30), "blue": (30, 30, 230)}


def composed(random, width=SIDE, **places):
    image = random.integers(70, 150, (SIDE, width, 3), np.uint8)
    for name, (top, left) in places.items():
        image[top : top + SPOT, left : left + SPOT] = COLOURS[name]
    return image


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("spots"), np.random.default_rng(0)
    names = np.array(list(COLOURS) * 100)
    images = [composed(random, **{n: random.integers(0, SIDE - SPOT, 2)}) for n in names]
    data = {"x_train": np.stack(images), "y_train": names, "resize": "crop"}
    run = helpers.train(nets="resnet8", data=data, steps=60, out=root / "run").folder
    made = {"keras": run, "onnx": root / "a.onnx", "tflite": root / "a.tflite"}
    assert cli("export", run, "--format", "onnx", "--out", made["onnx"]).exit_code == 0
    assert (
        cli("export", run, "--format", "tflite", "--int8", "--out", made["tflite"]).exit_code == 0
    )
    return made


@pytest.mark.parametrize("kind", ["keras", "onnx", "tflite"])
def test_each_class_is_found_where_its_object_is(files, kind):
    model, random = dml.load(files[kind]), np.random.default_rng(1)
    explainer = Explainer(model)
    for places in ({"red": (2, 20), "blue": (20, 3)}, {"red": (21, 21), "blue": (4, 4)}):
        image = composed(random, **places)
        for name, place in places.items():
            heat = explainer.activation_map(image, model.classes.index(name))
            peak = np.unravel_index(heat.argmax(), heat.shape)
            assert np.abs(np.add(place, SPOT / 2) - peak).max() <= SPOT / 2 + 2


def test_predict_draws_on_the_whole_photo_and_replaces_only_its_own(files):
    Path("photos/a").mkdir(parents=True)
    wide = composed(np.random.default_rng(2), 2 * SIDE, red=(20, 38))
    Image.fromarray(wide).save("photos/a/1.png")
    for _ in range(2):
        assert cli("predict", files["onnx"], "photos", "--explain", "maps").exit_code == 0
    drawn = np.array(Image.open("maps/1.png.jpg").resize((2 * SIDE, SIDE)), float)
    kept = drawn.sum(axis=2) / wide.sum(axis=2)
    assert kept[22:26, 40:44].mean() > 0.7 > 0.35 > kept[:, :14].mean()
    Image.fromarray(wide).save("maps/1.png.jpg")
    assert "no earlier" in refusal("predict", files["onnx"], "photos", "--explain", "maps")
    assert "outside" in refusal("predict", files["onnx"], "photos", "--explain", "photos/maps")


@browser.needs_chromium
def test_the_page_of_the_server_shows_the_map(files):
    Image.fromarray(composed(np.random.default_rng(2), red=(2, 20))).save("red.png")
    url = f"http://127.0.0.1:{(port := helpers.free_port())}"
    with helpers.started([*helpers.DML, "serve", files["tflite"], "--port", port]) as server:
        helpers.wait_for(lambda: helpers.answers(f"{url}/health"), server)
        with browser.opened(url) as page:
            page.set_input_files("input", "red.png")
            page.wait_for_selector("#map:has-text('speak for red')")
            assert "a.tflite" in page.inner_text("#model")


def test_each_mistake_in_the_report_has_a_map():
    images = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 3), np.uint8)
    run = helpers.train(nets="resnet8", data={"x": images, "y": np.arange(60) % 4}, steps=1)
    page = Path(cli("report", run.folder).stdout.strip()).read_text()
    assert page.count("Where the model looked") == page.count("<figure>") > 0


def test_a_head_that_allows_no_map_is_refused(trained, shapes):
    model = f"{trained.folder}:small"
    assert "cannot show where" in refusal("predict", model, shapes / "test", "--explain", "maps")
