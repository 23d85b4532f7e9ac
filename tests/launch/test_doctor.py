"""`dml doctor`, and the warning on a GPU machine that would train on its CPU."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from dml.config import Config
from dml.plan import resolve
from dml.system import gpus, hardware
from dml.system.backend import tf
from dml.training import devices
from dml.training.devices import self_test
from dml.training.devices.towers import Towers
from tests import helpers


@pytest.fixture
def unusable_driver(monkeypatch):
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("needs a machine without a GPU")
    Path("nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.slow
def test_the_report_has_every_part_fails_on_a_fault_and_keeps_passwords():
    uri = f"http://ann:sesame@127.0.0.1:{helpers.free_port()}"
    result = helpers.cli("doctor", "--seconds", 0, "--tracking-uri", uri)
    for part in ("tensorflow ", "Cache: ", "Tracking: http://127.0.0.1", "CPU:0         ok: "):
        assert part in result.stdout
    assert result.exit_code == 1 and result.stdout.count("FAILED") == 1
    assert "sesame" not in result.output
    assert not result.stderr


def test_a_mistyped_cache_limit_is_a_fault_and_the_rest_is_still_checked(monkeypatch, own_cache):
    monkeypatch.setenv("DML_CACHE_LIMIT", "20")
    monkeypatch.setitem(self_test.RECIPE, "peers", [helpers.LINEAR] * 2)
    result = helpers.cli("doctor", "--seconds", 0)
    assert result.exit_code == 1 and "FAILED: DML_CACHE_LIMIT" in result.stdout
    assert "CPU:0         ok: " in result.stdout


@pytest.mark.slow
def test_a_second_device_passes_only_with_the_first_ones_gradients():
    plan = resolve(Config.parse(self_test.RECIPE | {"peers": helpers.NORMED}))
    places = Towers(), Towers(tf.distribute.OneDeviceStrategy("CPU:1")), devices.mirrored("CPU", 2)
    first, second, together = (self_test.train_on(towers, plan, 0) for towers in places)
    assert self_test.judge("both", together, None).passed
    assert self_test.judge("CPU:1", second, first).passed
    for factor in (1.1, float("nan")):
        wrong = replace(second, gradients=factor * second.gradients)
        assert not self_test.judge("CPU:1", wrong, first).passed


@pytest.mark.slow
def test_a_driver_without_a_gpu_is_explained_and_the_device_recorded(
    unusable_driver, shapes, capsys
):
    run = helpers.train(nets=helpers.LINEAR, data=shapes)
    said = capsys.readouterr().err
    assert 'TensorFlow says: "' in said and "'.[gpu]'" in said
    assert run.summary["devices"].startswith("the CPU, with ")
    assert 0 <= run.summary["input_wait"] < 1


def test_gpus_that_were_hidden_on_purpose_get_no_warning(unusable_driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert gpus.unused_warning() is None


@pytest.mark.slow
def test_automatic_precision_is_stored_and_kept_on_another_machine(shapes, monkeypatch):
    keys = {"nets": helpers.LINEAR, "data": shapes, "precision": "auto", "out": "run"}
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda: True)
    helpers.train(**keys, checkpoint_every=3)
    helpers.interrupt("run")
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda: False)
    assert helpers.train(**keys, checkpoint_every=3).summary["resumed_from"] == 3
    assert "precision: bfloat16" in Path("run/config.yaml").read_text()
