"""Run folders as each released format stored them. Add a folder for a new one, and change none."""

import json
import shutil
from pathlib import Path

import pytest

import dml
from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from tests.helpers import assert_same_arrays, cli, last_checkpoint, summary


@pytest.fixture(params=sorted(Path(__file__).parent.glob("run-*")), ids=lambda path: path.name)
def stored(request):
    shutil.copytree(request.param, "run")
    return request.param


def test_its_models_and_results_open(stored):
    for peer in summary("run")["peers"]:
        scores = dml.load(f"run:{peer['name']}").evaluate("digits")
        assert scores["accuracy"] == peer["test"]["accuracy"]
        assert scores["loss"] == pytest.approx(peer["test"]["loss"], rel=1e-4)
    run = RunFolder(storage_path("run"))
    (name,) = (name for name in run.evaluations.children() if name.endswith(".json"))
    again = dml.load("run:all").evaluate("digits", protocol="retrieval")
    assert again["map"] == pytest.approx(run.evaluation(name)["map"], abs=1e-3)


def test_it_resumes_to_the_weights_that_it_reached(stored):
    shutil.rmtree(max(Path("run/checkpoints").iterdir()))
    Path("run/summary.json").write_text(json.dumps(summary("run") | {"status": "interrupted"}))

    result = cli("train", "run/config.yaml", "--out=run", "--allow-code", "--tracking-uri=none")

    assert result.exit_code == 0, result.output
    assert summary("run")["resumed_from"] > 0
    assert_same_arrays(last_checkpoint("run"), last_checkpoint(stored), atol=1e-4)
