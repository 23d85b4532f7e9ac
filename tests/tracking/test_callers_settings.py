"""dml leaves the settings of the program that calls it as they were."""

import os
import subprocess
import sys

import pytest

from dml.tracking import store
from tests import helpers

# A user's program. It runs in a fresh process, so that dml is the first to import MLflow.
PROGRAM = """
import contextlib, logging, os, sys
import dml

model, uri, data, net = sys.argv[1:]


def variables():
    return {k: v for k, v in os.environ.items() if k.startswith(("MLFLOW_", "RAY_", "AWS_"))}


def settings():
    levels = [logging.getLogger(name).level for name in ("mlflow", "alembic")]
    uris = mlflow.is_tracking_uri_set(), mlflow.get_tracking_uri(), mlflow.get_registry_uri()
    return variables(), uris, levels, logging.root.manager.disable


def load_and_fail_to_load():
    before = settings()
    dml.load(model, tracking_uri=uri)
    assert settings() == before
    with contextlib.suppress(dml.InputError):
        dml.load("models:/absent/1", tracking_uri=uri)
        sys.exit("There is no such model.")
    assert settings() == before


before = variables()
dml.train(nets=net, data=data, steps=2, teacher=model, out="run", tracking_uri=uri)
assert variables() == before
assert "mlflow" in sys.modules
import mlflow

assert not mlflow.is_tracking_uri_set()
assert logging.getLogger("mlflow").level == logging.INFO  # MLflow's default
assert logging.root.manager.disable == logging.NOTSET
load_and_fail_to_load()

os.environ |= {"MLFLOW_TRACKING_URI": "sqlite:///mine.db", "MLFLOW_HTTP_REQUEST_TIMEOUT": "7"}
load_and_fail_to_load()
os.environ["MLFLOW_TRACKING_URI"] = "sqlite:///later.db"
assert mlflow.get_tracking_uri() == "sqlite:///later.db"  # the variable still decides

mlflow.set_tracking_uri("sqlite:///chosen.db")
load_and_fail_to_load()
del os.environ["MLFLOW_TRACKING_URI"]
load_and_fail_to_load()
"""


def test_training_and_loading_leave_the_callers_mlflow_settings(trained, shapes):
    _, _, children = helpers.mlflow_runs(trained.folder)
    model, uri = children["small"].data.tags["dml.model"], trained.summary["mlflow"]["tracking_uri"]
    command = [sys.executable, "-c", PROGRAM, model, uri, shapes, helpers.LINEAR]

    result = subprocess.run(command, capture_output=True, text=True, timeout=400)

    assert result.returncode == 0, result.stderr
    helpers.assert_mirrored("run")


def test_dmls_own_calls_have_its_settings_unless_the_user_has_others(monkeypatch):
    from mlflow import environment_variables as variables

    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "7")
    before = dict(os.environ)

    with pytest.raises(KeyboardInterrupt), store.using("sqlite:///unused.db"):
        assert variables.MLFLOW_DISABLE_TELEMETRY.get() is True
        assert variables.MLFLOW_HTTP_REQUEST_MAX_RETRIES.get() == 6
        assert variables.MLFLOW_HTTP_REQUEST_TIMEOUT.get() == 7
        raise KeyboardInterrupt

    assert dict(os.environ) == before
