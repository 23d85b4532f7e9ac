"""`dml serve` as a real process, asked over HTTP and from a browser."""

import http.client
import io
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests
from PIL import Image

import dml
from dml.serving import uploads
from tests import browser, helpers

pytestmark = pytest.mark.xdist_group("shipped")
WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None; import dml.cli; dml.cli.main()"


@pytest.fixture(scope="module")
def server(shipped, tmp_path_factory):
    port, log = helpers.free_port(), tmp_path_factory.mktemp("server") / "log.txt"
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, "serve", shipped / "model.onnx"]
    with helpers.started([*command, "--port", port], log) as process:
        process.url, process.port = f"http://127.0.0.1:{port}", port
        helpers.wait_for(lambda: helpers.answers(f"{process.url}/health"), process)
        yield process
        assert "Traceback" not in log.read_text()


@pytest.fixture(scope="module")
def files(shipped):
    return sorted(shipped.glob("data/test/*/*.png"))[::5]


def encoded(image, kind):
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def test_bodies_and_multipart_files_get_the_answers_of_predict(server, shipped, files):
    expected = dml.load(shipped / "model.onnx").predict(files, top_k=5)
    expected = [{key: row[key] for key in ("label", "probability", "top")} for row in expected]
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}

    def post(file):
        return requests.post(f"{server.url}/predict", file.read_bytes(), headers=as_curl).json()[0]

    with ThreadPoolExecutor(8) as pool:
        singles = list(pool.map(post, files))
    parts = [("images", (file.name, file.read_bytes())) for file in files]
    assert requests.post(f"{server.url}/predict", files=parts).json() == expected
    for single, row in zip(singles, expected, strict=True):
        assert single["label"] == row["label"]
        assert single["probability"] == pytest.approx(row["probability"], abs=1e-5)
    unsure = requests.post(f"{server.url}/predict?threshold=1&top_k=1", files=parts).json()
    assert {(row["label"], len(row["top"])) for row in unsure} == {("unknown", 1)}
    embedded = [
        row["embedding"] for row in requests.post(f"{server.url}/embed", files=parts).json()
    ]
    np.testing.assert_allclose(embedded, dml.load(shipped / "run").embeddings(files), atol=1e-4)


def test_it_binds_loopback_describes_itself_and_refuses_a_busy_port(server, shipped):
    listening = [c for c in psutil.Process(server.pid).net_connections() if c.status == "LISTEN"]
    assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"]
    assert set(requests.get(f"{server.url}/openapi.json").json()["paths"]) == {
        "/predict",
        "/embed",
        "/explain",
        "/health",
    }
    busy = helpers.refusal("serve", shipped / "model.onnx", "--port", server.port)
    assert "Choose another --host or --port" in busy


def test_what_is_no_image_gets_400_and_a_path_or_url_is_never_opened(server, files):
    url, good = f"{server.url}/predict", files[0].read_bytes()
    for body in (b"", good[:60], str(files[0]).encode(), f"{server.url}/health".encode()):
        assert requests.post(url, body).status_code == 400
    answer = requests.post(url, files=[("a", ("good.png", good)), ("a", ("bad.png", b"no"))])
    assert answer.status_code == 400 and "bad.png" in answer.json()["detail"]
    for kind in ("multipart/form-data", "multipart/form-data; boundary=x"):
        assert requests.post(url, good, headers={"Content-Type": kind}).status_code == 400


def test_no_part_is_left_out_of_an_answer(server, files):
    url, good = f"{server.url}/predict", files[0].read_bytes()
    unnamed = requests.post(url, files=[("a", ("a.png", good)), ("b", (None, good))])
    assert unnamed.status_code == 400 and "'b' has no file name" in unnamed.json()["detail"]
    whole = requests.Request("POST", url, files=[("a", ("a.png", good))] * 2).prepare()
    kind = {"Content-Type": whole.headers["Content-Type"]}
    assert len(requests.post(url, whole.body, headers=kind).json()) == 2
    assert requests.post(url, whole.body[:-80], headers=kind).status_code == 400


@pytest.mark.slow
def test_idle_connections_cost_nothing_and_stalled_uploads_only_so_much(server, files):
    def status():
        return requests.post(f"{server.url}/predict", files[0].read_bytes()).status_code

    with ExitStack() as stack:

        def connect():
            return stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))

        for _ in range(200):
            connect()
        assert status() == 200
        head = f"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: {uploads.MAX_BODY_BYTES}"
        for _ in range(uploads.MAX_HELD_BYTES // uploads.MAX_BODY_BYTES):
            connect().sendall(f"{head}\r\n\r\n".encode() + bytes(uploads.MAX_BODY_BYTES - 1))
        time.sleep(1)  # else a poll could make a stalled upload the one that is refused
        helpers.wait_for(lambda: status() == 503, server)
        assert requests.get(f"{server.url}/health").ok
    helpers.wait_for(lambda: status() == 200, server)


def test_what_is_past_a_limit_gets_413(server, files):
    link = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    link.request("POST", "/predict", headers={"Content-Length": str(10**10)})  # and no body
    assert link.getresponse().status == 413
    url = f"{server.url}/predict"
    assert requests.post(url, (bytes(10**6) for _ in range(33))).status_code == 413
    assert requests.post(url, encoded(Image.new("1", (9000, 9000)), "png")).status_code == 413
    many = [("a", ("a.png", files[0].read_bytes()))] * (uploads.MAX_IMAGES + 1)
    assert requests.post(url, files=many).status_code == 413


def test_a_large_upload_stays_in_memory(server):
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1500, 1500, 3), np.uint8))
    process = psutil.Process(server.pid)
    before = process.io_counters().write_chars
    assert requests.post(f"{server.url}/predict", files={"a": encoded(photo, "bmp")}).ok
    assert process.io_counters().write_chars - before < 100_000


@browser.needs_chromium
@pytest.mark.slow
def test_a_person_drops_a_photo_and_sees_the_answer(server, shipped, files):
    (expected,) = dml.load(shipped / "model.onnx").predict(files[0])
    with browser.opened(server.url, 390) as page:
        drop = """bytes => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], "a.png"));
            document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
        }"""
        page.evaluate(drop, list(files[0].read_bytes()))
        page.wait_for_selector(".bar")
        assert expected["label"] in page.inner_text("h2")
        widths = (page.locator(name).first.bounding_box()["width"] for name in (".bar", ".track"))
        assert next(widths) / next(widths) == pytest.approx(expected["probability"], abs=0.01)
        assert 'a "b", <i>c' in page.inner_text("#top")
        page.wait_for_selector("#photo")
        browser.assert_readable(page)
        Path("broken.png").write_text("no")
        page.set_input_files("input", "broken.png")
        page.wait_for_selector("h2:has-text('broken.png cannot be read as a photo')")
        assert not page.locator("figure:visible").count()


@browser.needs_chromium
@pytest.mark.slow
def test_the_page_names_the_model_doubts_a_guess_and_takes_a_file_again(server, shipped, files):
    with browser.opened(server.url) as page:
        page.wait_for_selector(f"#model:has-text('{dml.load(shipped / 'model.onnx').name}')")
        for _ in range(2):
            with page.expect_response("**/predict"):
                page.set_input_files("input", files[0])
        page.wait_for_selector(".bar")
        assert files[0].name in page.inner_text("#photo")
        page.evaluate("showAnswer({label: 'a', probability: 0.08, top: []})")
        assert page.inner_text("h2") == "Not sure. Its best guess is a, at 8.0%"
