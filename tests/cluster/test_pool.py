"""Passes over images on Ray Data's actors, against the same pass in one process."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import dml
from dml.cluster.messages import Workers
from dml.cluster.pool import pool_of
from dml.data.sources import s3_mirror
from dml.data.sources.listing import list_files
from dml.errors import InputError
from dml.inference.bulk import Question, finished_pass
from tests import fake_hub, helpers
from tests.helpers import cli, started, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("servers")]


@pytest.fixture
def on_two(cluster):
    return "--workers", 2, "--address", cluster.address


@pytest.fixture(scope="module")
def model(trained, tmp_path_factory):
    file = tmp_path_factory.mktemp("pool") / "model.onnx"
    assert (
        cli("export", f"{trained.folder}:small", "--format", "onnx", "--out", file).exit_code == 0
    )
    return file


def test_a_killed_actor_loses_nothing_and_the_pool_outlives_a_stop(cluster, tmp_path):
    def start():
        def square(number):
            if number == 5 and not (mark := tmp_path / "killed").exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            if number < 0:
                raise InputError("It is negative.")
            time.sleep(0.05)
            return number**2

        return square

    with pool_of(Workers(2, None, cluster.address)) as pool:
        stopped = pool.map(start, range(100, 400))
        assert next(stopped)[0] >= 100
        stopped.close()
        assert sorted(pool.map(start, range(12))) == [(n, n**2) for n in range(12)]
        assert (tmp_path / "killed").exists()
        with pytest.raises(InputError, match="says: It is negative"):
            list(pool.map(start, [-1]))


def test_predict_goes_on_from_the_shards_of_a_killed_command(model, on_two, own_cache, monkeypatch):
    folder = helpers.write_shapes(Path("many"), [("all", 1500)])
    (folder / "broken.jpg").write_text("no image")
    command = ("predict", model, folder, "--json", "--top-k", 2)
    with started([*helpers.DML, *command, *on_two]) as process:
        wait_for(lambda: list(own_cache.glob("shards/*/*.npz")), process)
        process.kill()
    done = list(own_cache.glob("shards/*/*.npz"))
    assert cli("predict", model, folder / "all/down", *on_two).exit_code == 0  # leaves them
    received = []
    monkeypatch.setattr("dml.inference.bulk._check_unreadable", lambda *x: received.append(x))
    resumed, alone = cli(*command, *on_two), cli(*command)
    assert json.loads(resumed.stdout) == json.loads(alone.stdout)
    assert len(json.loads(alone.stdout)) == 4500
    assert f"{len(done)} of 18 shards are done" in resumed.stderr and "broken.jpg" in resumed.stderr
    assert len(received) == 18 - len(done) and not list(own_cache.glob("shards/*/*"))


def test_an_image_that_only_a_worker_cannot_read_is_not_skipped(model):
    class WithoutTheMount:
        def map(self, start, shards):
            (shapes / "train").rename("away")
            results = [(number, start()(number)) for number in shards]
            Path("away").rename(shapes / "train")
            yield from results

    shapes = helpers.write_shapes(Path("own"))
    work = finished_pass(
        dml.load(model), list_files([shapes / "train"]), Question(), WithoutTheMount()
    )
    with pytest.raises(dml.TrainingError, match="Every node must see"), work:
        pass


def test_embed_and_audit_read_from_s3_past_its_folder_markers(model, on_two, s3, shapes, own_cache):
    for file in (files := sorted((shapes / "train").glob("*/*.png"))):
        s3.put_object(Bucket="runs", Key=f"photos/{file.parent.name}/", Body=b"")
        s3.upload_file(file, "runs", f"photos/{file.parent.name}/{file.name}")
    assert cli("embed", model, "s3://runs/photos", "--out", "s3.npz", *on_two).exit_code == 0
    assert cli("embed", model, shapes / "train", "--out", "here.npz").exit_code == 0
    there, here = np.load("s3.npz"), np.load("here.npz")
    assert np.array_equal(there["embeddings"], here["embeddings"])
    assert there["paths"][0] == "s3://runs/photos/across/0.png"

    def distances(*flags):
        found = cli("audit", "--json", "--teacher", fake_hub.transformer(), *flags)
        assert found.exit_code == 0, found.stderr
        result = json.loads(found.stdout)
        return result["images"], [each["distance"] for each in result["outliers"]]

    on_ray = distances("--data", "s3://runs/photos", *on_two)
    os.environ["DML_CACHE"] += "-other"
    assert on_ray == distances("--data", shapes / "train")

    rows = [f"{file.parent.name}/{file.name},{file.parent.name}" for file in files]
    s3.put_object(Bucket="runs", Key="photos/all.csv", Body="\n".join(["path,label", *rows]))
    s3_mirror.forget()
    assert f"{len(files)} colour images" in cli("data", "s3://runs/photos/all.csv").stdout


def test_a_teacher_from_a_file_runs_on_the_workers(model, on_two, shapes, own_cache, monkeypatch):
    command = ("audit", "--json", "--data", shapes, "--teacher", model)
    there = cli(*command, *on_two)
    assert there.exit_code == 0 and "Starting" in there.stderr, there.stderr
    monkeypatch.setenv("DML_CACHE", f"{own_cache}-other")
    assert json.loads(there.stdout) == json.loads(cli(*command).stdout)


def test_distil_plans_from_a_workers_timings(on_two, shapes, monkeypatch):
    monkeypatch.setattr("dml.distiller.timing.Trial.timed", None)  # so this process cannot
    teacher = ("--teacher", fake_hub.transformer())
    result = cli("distil", "--data", shapes, "--nets", "resnet8", *teacher, "--dry-run", *on_two)
    assert result.exit_code == 0 and "2 Ray workers" in result.stdout, result.output


def test_the_teachers_of_a_pipeline_run_on_the_workers(on_two, shapes, own_cache, monkeypatch):
    teach = {"peers": [helpers.NORMED], "teachers": [{"path": fake_hub.transformer()}]}
    teach["teachers"][0]["image_size"] = 12
    recipe = {"data": str(shapes), "stages": {"teachers": {"teach": teach}}}
    Path("pipeline.yaml").write_text(json.dumps(recipe))
    command = ("run", "pipeline.yaml", "--allow-code", "--tracking-uri", "none")
    with monkeypatch.context() as patch:
        patch.setattr("dml.teachers.features.IMAGES_AT_ONCE", None)  # so this process cannot
        result = cli(*command, "--out", "there", *on_two)
    assert result.exit_code == 0, result.stderr
    monkeypatch.setenv("DML_CACHE", f"{own_cache}-other")
    assert cli(*command, "--out", "here").exit_code == 0
    there, here = (helpers.summary(f"{out}/teachers")["teachers"][0] for out in ("there", "here"))
    assert there["test"] == pytest.approx(here["test"])
