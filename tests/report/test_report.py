import base64
import json
import re
import shutil
import zipfile
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

import dml
from tests import browser, helpers
from tests.helpers import LINEAR, cli, train


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += " " + text.strip()


def test_the_page_stands_alone_shows_the_run_and_is_logged(trained, shapes):
    assert cli("report", trained.folder, "--out", "page.html").exit_code == 0

    page, small = Page("page.html"), trained.summary["peers"][1]
    assert page.addresses and all(address.startswith("data:") for address in page.addresses)
    assert (
        f"{small['baseline']['test']['accuracy']:.1%} {small['test']['accuracy']:.1%}" in page.text
    )
    first, second = (
        dml.load(f"{trained.folder}:{n}").predict(shapes / "test") for n in ("big", "small")
    )
    agreement = np.mean([a["label"] == b["label"] for a, b in zip(first, second, strict=True)])
    assert re.search(
        rf"big +100.0% {agreement:.1%} +small +{agreement:.1%} 100.0%",
        page.text.replace("ship", ""),
    )
    client, parent, _ = helpers.mlflow_runs(trained.folder)
    assert "page.html" in {file.path for file in client.list_artifacts(parent.info.run_id)}


@pytest.mark.slow
def test_a_thousand_classes_with_markup_in_their_names_can_be_found_and_stay_text():
    names = np.array([f"<script>alert({k})</script> $x_{{{k}" for k in range(1000)]).repeat(2)
    images = np.random.default_rng(0).integers(0, 256, (2000, 4, 4), np.uint8)
    run = train(nets=LINEAR, data={"x": images, "y": names})

    result = cli("report", run.folder)

    page = Page(result.stdout.strip())
    assert "script" not in page.tags and "<script>alert(" in page.text
    assert all(name in page.text for name in names) and len(page.addresses) == 7 + 24


def test_the_page_opens_with_the_model_to_ship_and_measures_no_model(trained, monkeypatch):
    monkeypatch.setattr("dml.inference.model.Model.predictions", None)
    cli("report", trained.folder, "--out", "page.html")
    text = " ".join(Page("page.html").text.split())

    peers = trained.summary["peers"]
    best = max(
        peers, key=lambda peer: (peer["validation"]["accuracy"], -peer["validation"]["loss"])
    )
    file = Path(trained.folder, "models", f"{best['name']}.keras")
    opening = text[text.index("Ship ") : text.index("Accuracy against size")]
    assert opening.startswith(f"Ship {best['name']} ") and str(file) in opening
    assert f"{best['validation']['accuracy']:.1%}" in opening
    assert f"{100 * best['baseline']['gain']:+.1f} (" in opening
    assert f"{file.stat().st_size / 1e3:.0f} kB" in opening
    assert text.count(f"{best['name']} ship") == 3 and "ensemble: the 2 peers together" in text


@pytest.mark.slow
def test_coverage_is_what_predict_answers_at_that_threshold(shapes):
    data = shutil.copytree(shapes, "data")
    Path("data/test").rename("data/val")
    run = train(nets=LINEAR, data=data, steps=2, average=0, optimizer={"schedule": "constant"})
    text = " ".join(Page(cli("report", run.folder).stdout.strip()).text.split())

    answers = dml.load(run).predict("data/val", threshold=0.7)
    right = [Path(a["path"]).parent.name == a["label"] for a in answers if a["label"] != "unknown"]
    assert 0 < len(right) < 45
    assert f"0.7 {len(right) / 45:.1%} {np.mean(right):.1%}" in text
    wrong = sum(
        Path(a["path"]).parent.name != a["label"] for a in dml.load(run).predict("data/val")
    )
    assert f"It gets {wrong} of the 45 validation images wrong" in text


@pytest.mark.slow
def test_the_threshold_table_shows_what_happened_on_the_test_images(shapes):
    run = train(nets=LINEAR, data=shapes, steps=4, average=0, optimizer={"schedule": "constant"})
    text = " ".join(Page(cli("report", run.folder).stdout.strip()).text.split())

    answers = dml.load(run).predict(shapes / "test", threshold=0.5)
    right = [Path(a["path"]).parent.name == a["label"] for a in answers if a["label"] != "unknown"]
    low, high = binomtest(sum(right), len(right)).proportion_ci(method="wilson")
    assert f"0.5 {len(right) / 45:.1%} {np.mean(right):.1%} {low:.1%} to {high:.1%}" in text


def test_the_page_mlflow_and_the_card_lead_with_one_figure(trained, shapes):
    model = dml.load(trained)
    accuracy = model.evaluate(shapes)["accuracy"]
    low, high = binomtest(round(45 * accuracy), 45).proportion_ci(method="wilson")
    lead = f"has {accuracy:.1%} accuracy (95% interval {low:.1%} to {high:.1%}) on 45 test images"
    cli("report", trained.folder, "--out", "page.html")
    description = helpers.mlflow_runs(trained.folder)[1].data.tags["mlflow.note.content"]
    for text in (Page("page.html").text.partition("Ship ")[2], description):
        before, found, _ = text.partition(lead)
        assert found and "%" not in before
    with zipfile.ZipFile(Path(trained.folder, "models", f"{model.name}.keras")) as archive:
        headline = json.loads(archive.read("dml.json"))["headline"]
    assert [headline["score"], *headline["interval"]] == pytest.approx([accuracy, low, high])


@pytest.mark.slow
def test_a_removed_photo_takes_neither_the_teacher_nor_the_mistakes_away(shapes, trained):
    keys = {"teacher": trained.folder, "steps": 1, "optimizer": {"learning_rate": 1e-6}}
    run = train(nets=LINEAR, data=shutil.copytree(shapes, "data"), **keys)
    before = Page(cli("report", run.folder).stdout.strip())
    worst = re.search(r"data/test/\w+/\d+\.png", before.text)[0]
    Path(worst).unlink()

    after = Page(cli("report", run.folder).stdout.strip())
    assert "student" in after.text and f"from {trained.folder}" in after.text
    assert worst in after.text and after.text.count("The image is gone") == 1
    assert len(after.addresses) == len(before.addresses) - 1


@pytest.mark.slow
def test_runs_with_one_folder_name_and_other_splits_are_kept_apart(shapes):
    for seed, out in enumerate(("monday/run", "friday/run")):
        train(nets=LINEAR, data=shapes, seed=seed, out=out)
    cli("report", "monday/run", "friday/run", "--out", "page.html")
    text = " ".join(Page("page.html").text.split())
    assert "Ship linear-0 of monday/run" in text and "Ship linear-0 of friday/run" in text
    assert Path("page.html").read_text().count("Validation accuracy against parameters") == 2


@pytest.mark.slow
@browser.needs_chromium
@pytest.mark.parametrize("width", [390, 1280])
def test_the_layout_in_a_browser(trained, width):
    cli("report", trained.folder, "--out", "page.html")
    with browser.opened(Path("page.html").absolute().as_uri(), width) as page:
        browser.assert_readable(page)
        assert page.locator(".decision").bounding_box()["y"] < 200
        hidden = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
        assert page.locator(".scroll").evaluate_all(hidden) == 0
        charts = page.locator(".chart").all()
        assert len(charts) == 6
        for chart in charts:
            svg = base64.b64decode(chart.get_attribute("src").partition(",")[2]).decode()
            scale = chart.bounding_box()["width"] / float(re.search(r'viewBox="0 0 (\S+)', svg)[1])
            assert scale * min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", svg))) >= 12


@pytest.mark.slow
@browser.needs_chromium
def test_a_right_to_left_name_does_not_pull_its_probability_across():
    images = np.random.default_rng(0).integers(0, 256, (80, 4, 4), np.uint8)
    run = train(nets=LINEAR, data={"x": images, "y": np.array(["ورد", "שושן"]).repeat(40)})
    with browser.opened(Path(cli("report", run.folder).stdout.strip()).as_uri()) as page:
        assert page.locator("figcaption").first.evaluate("""caption => {
            const name = caption.querySelectorAll("bdi")[1], after = new Range();
            after.selectNode(name.nextSibling);
            return after.getBoundingClientRect().left >= name.getBoundingClientRect().right - 1;
        }""")


def test_mlflow_has_the_verdict_and_models_that_can_be_told_apart(trained):
    client, parent, children = helpers.mlflow_runs(trained.folder)
    best = dml.load(trained).name
    peer = next(peer for peer in trained.summary["peers"] if peer["name"] == best)
    description = parent.data.tags["mlflow.note.content"]
    assert description.startswith(f"**Ship {best}**") and parent.data.tags["dml.ship"] == best
    assert re.search(
        rf"\| {best} \(ship\) .* {peer['test']['accuracy']:.1%} .*gain \|", description
    )
    assert [name for name, child in children.items() if "dml.ship" in child.data.tags] == [best]

    model = client.get_logged_model(children[best].data.tags["dml.model"].removeprefix("models:/"))
    assert (model.name, model.params["net"]) == (f"run-{best}", peer["net"])
    assert {m.key: m.value for m in model.metrics}["test/accuracy"] == peer["test"]["accuracy"]
    assert len(client.get_metric_history(children[best].info.run_id, "test/accuracy")) == 1
