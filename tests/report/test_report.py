import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np

import dml
from tests import helpers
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
    assert re.search(rf"big 100.0% {agreement:.1%} +small {agreement:.1%} 100.0%", page.text)
    client, parent, _ = helpers.mlflow_runs(trained.folder)
    assert "page.html" in {file.path for file in client.list_artifacts(parent.info.run_id)}


def test_a_thousand_classes_with_markup_in_their_names_stay_short_and_stay_text():
    names = np.array([f"<script>alert({k})</script> $x_{{{k}" for k in range(1000)]).repeat(2)
    images = np.random.default_rng(0).integers(0, 256, (2000, 4, 4), np.uint8)
    run = train(nets=LINEAR, data={"x": images, "y": names})

    result = cli("report", run.folder)

    page = Page(result.stdout.strip())
    assert "script" not in page.tags and "<script>alert(" in page.text
    assert len(page.text) < 10_000 and len(page.addresses) == 3 + 24


def test_without_the_images_the_page_says_what_is_missing(shapes):
    run = train(nets=LINEAR, data=shutil.copytree(shapes, "data"))
    shutil.rmtree("data")
    assert "need the run's images" in Page(cli("report", run.folder).stdout.strip()).text
