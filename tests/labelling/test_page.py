"""The page of `dml label`, from a real process in a real browser."""

import contextlib
import csv
from pathlib import Path

import pytest
import requests

from tests import browser, fake_hub, helpers

pytestmark = [pytest.mark.slow, browser.needs_chromium]
ODD = "<img src=x onerror=alert(1)>"


@contextlib.contextmanager
def labelling(photos, port, *flags):
    command = [*helpers.DML, "label", photos, "--port", port, "--teacher", fake_hub.transformer()]
    with helpers.started([*command, *flags]) as process:
        helpers.wait_for(lambda: helpers.answers(f"http://127.0.0.1:{port}/state"), process)
        yield process


def saved():
    rows = csv.DictReader(Path("labels.csv").read_text().splitlines())
    return {Path(row["path"]).name: row["label"] for row in rows if row["label"]}


def shown(page):
    page.evaluate("queue")
    return page.eval_on_selector_all("figure img", "images => images.map(image => image.alt)")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    page.evaluate("queue")


def label_the_screen(page):
    names = shown(page)
    press(page, *(str(helpers.CLASSES.index(name.partition("-")[0]) + 1) for name in names))
    return names


def test_from_the_first_key_to_a_kill_and_back(photos):
    port = helpers.free_port()
    (photos / f"{ODD}.jpg").write_text("no image")
    url, before = f"http://127.0.0.1:{port}", {f: f.read_bytes() for f in photos.iterdir()}
    with (
        labelling(photos, port, "--classes", "across,down,square") as process,
        browser.opened(url) as page,
    ):
        names = [name for _ in range(3) for name in label_the_screen(page)]
        assert saved() == {name: name.partition("-")[0] for name in names} and len(names) == 36
        assert "on 6 test photos" in page.inner_text("#accuracy")
        assert page.locator("[data-kind=test]").count() == 3
        assert not page.locator("[data-kind=test] button").count()

        first, second, *_ = shown(page)
        suggested = page.inner_text(".current .suggested b")
        press(page, "Enter", "/", "/")
        page.keyboard.type(ODD)
        press(page, "Enter", "s")
        assert (saved()[first], saved()[second]) == (suggested, ODD)
        assert ODD in page.inner_text("#classes") and ODD in page.inner_text("#unreadable")
        press(page, "u", "u", "a")
        assert len(saved()) == 36 + 9 and ODD not in saved().values()

        page.once("dialog", lambda dialog: dialog.accept("=up"))
        press(page, "r", "2", " ")
        assert "'=up" in saved().values() and "down" not in saved().values()
        assert page.is_visible("dialog img")
        press(page, " ")
        page.set_viewport_size({"width": 390, "height": 800})
        browser.assert_readable(page)

        state = requests.get(f"{url}/state").json()
        body = {"tab": "x", "answers": {str(photos / first): ["stolen"]}}
        for request in (
            {"json": body, "headers": {"Origin": "http://127.0.0.1:1"}},
            {"json": body, "headers": {"Host": "photos.test"}},
            {"data": str(body), "headers": {"Content-Type": "text/plain"}},
        ):
            assert requests.post(f"{url}/answers", **request).status_code in (400, 403)
        assert requests.get(f"{url}/image", {"path": "labels.csv", "side": 9}).status_code == 404
        assert requests.get(f"{url}/state").json() == state

        process.kill()
        process.wait()
        press(page, "1")
        assert "was not saved" in page.inner_text("#message") and len(saved()) == 45
        with labelling(photos, port):
            press(page, "1")
            page.reload()
            assert not saved().keys() & set(shown(page))
            assert page.inner_text("#progress").startswith("46 of")
    assert before == {f: f.read_bytes() for f in photos.iterdir()}


def test_several_labels_by_touch(photos):
    port = helpers.free_port()
    with (
        labelling(photos, port, "--task", "multilabel", "--classes", "bar,tall"),
        browser.opened(f"http://127.0.0.1:{port}", 390) as page,
    ):
        first, second, *_ = shown(page)
        for target in ("#classes >> text=bar", "#classes >> text=tall", "#accept", "#accept"):
            page.click(target)
            page.evaluate("queue")
        assert len(saved()) == 1 and "no suggestion" in page.inner_text("#message")
        page.click(".current >> text=none of these")
        page.evaluate("queue")
    assert saved() == {first: '["bar", "tall"]', second: "[]"}
