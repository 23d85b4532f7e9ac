"""The docs' links lead somewhere, and their commands run as they are typed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dml.data.augment import OPERATIONS
from tests import fake_hub, helpers
from tests.helpers import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_command_reference_is_up_to_date():
    written = subprocess.check_output([sys.executable, ROOT / "docs/write_cli.py"], text=True)
    assert written == (ROOT / "docs/cli.md").read_text(), "Run make docs."


@pytest.mark.slow
def test_the_examples_of_extending(shapes, monkeypatch):
    (_, module), (operation, _) = (
        blocks(p, "python") for p in ("docs/python.md", "CONTRIBUTING.md")
    )
    Path("mine.py").write_text(module)
    exec(operation, namespace := {})
    monkeypatch.setitem(OPERATIONS, "invert", namespace["Invert"])
    monkeypatch.syspath_prepend(".")
    (command,) = blocks("docs/python.md", "sh")
    more = ["--data", shapes, "--set", "data.augment.invert=0.5", "--tracking-uri", "none"]
    result = helpers.cli(*shlex.split(command)[1:], *more)
    assert result.exit_code == 0 and "invert 0.5" in result.stderr
    assert "softmax, mine:hinge, mutual_mine.logit_error" in result.stderr


@pytest.mark.slow
def test_the_readme_and_the_tutorial_from_photos_to_a_device(own_cache, monkeypatch):
    """The download is made up, and options are added that keep the commands short and offline."""
    helpers.write_shapes(Path("download"), [("flower_photos", 20)])
    Path("download/flower_photos/LICENSE.txt").write_text("")
    shutil.make_archive("download", "gztar", "download")
    (own_cache / "downloads/flowers").mkdir(parents=True)
    shutil.move("download.tar.gz", own_cache / "downloads/flowers/flower_photos.tgz")
    Image.fromarray(helpers.shape_image(1, np.random.default_rng(2))).save("photo.jpg")
    port, teacher = helpers.free_port(), f"--teacher {fake_hub.transformer()}"
    added = {
        "dml audit": teacher,
        "dml train": "--epochs 1",
        "dml distil": f"{teacher} --nets resnet8 --set steps=100",
        "dml serve": f"--port {port}",
    }
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "none")
    text = "".join(blocks("README.md", "sh") + blocks("docs/tutorial.md", "sh"))
    typed = re.findall(r"(?m)^(?:dml|curl) [^#\n]*[^#\s]", text.replace(":8000", f":{port}"))
    commands = {f"{c} {added.get(' '.join(c.split()[:2]), '')}": c.split()[1] for c in typed}
    serve, curl = (c for c in commands if c.startswith(("dml serve", "curl")))

    printed = {}
    for command in (each for each in commands if each not in (serve, curl)):
        done = helpers.cli(*shlex.split(command)[1:])
        assert done.exit_code == 0, command + done.stderr
        printed[commands[command]] = done.stdout
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with helpers.started(shlex.split(serve), env=environment) as server:
        helpers.wait_for(lambda: helpers.answers(f"http://127.0.0.1:{port}/health"), server)
        (answer,) = json.loads(subprocess.check_output(shlex.split(curl)))
    assert answer["label"] == printed["predict"].split()[1] == "down"
    assert {"train", "distil", "audit", "export"} <= set(printed)
    assert all(map(os.path.exists, ["audit.html", "maps/photo.jpg.jpg", "firmware/model.c"]))
