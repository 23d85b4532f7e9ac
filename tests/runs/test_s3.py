"""Run folders on a real S3-compatible server: SeaweedFS, if `weed` is installed."""

import contextlib
import json
import secrets
import shutil

import boto3
import pytest
from botocore.exceptions import BotoCoreError, ClientError

import dml
from dml.runs.storage import s3, storage_path
from tests import helpers
from tests.helpers import LINEAR, NORMED, free_port, started, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("s3"),
    pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS"),
]


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    folder, key, secret = tmp_path_factory.mktemp("s3"), "dml", secrets.token_hex()
    user = {"name": key, "actions": ["Admin"]}
    user["credentials"] = [{"accessKey": key, "secretKey": secret}]
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    command = ["weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"]
    command += ["-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    command += ["-s3.port.iceberg=0", *(f"-{name}.port={port}" for name, port in ports.items())]
    command += [f"-{name}.port.grpc={free_port()}" for name in ports]

    def ready():
        with contextlib.suppress(BotoCoreError, ClientError):
            return boto3.client("s3").create_bucket(Bucket="runs")

    with pytest.MonkeyPatch.context() as patch, started(command, folder / "log.txt") as process:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3']}")
        patch.setenv("AWS_ACCESS_KEY_ID", key)
        patch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        wait_for(ready, process)
        # Its first conditional overwrite after a start takes longer than a lease lasts.
        client, where = boto3.client("s3"), {"Bucket": "runs", "Key": "first"}
        client.put_object(**where, Body=b"2", IfMatch=client.put_object(**where, Body=b"1")["ETag"])
        yield


def test_a_run_in_s3_resumes_is_tracked_and_loads(shapes, trained):
    keys = {"nets": [NORMED, LINEAR], "data": shapes, "steps": 10, "checkpoint_every": 2}
    local = helpers.train(**keys)
    first = helpers.train(out="s3://runs/a b", **keys)
    root = storage_path(first.folder)
    assert (root / "checkpoints").children() == [f"step-{s:09d}" for s in (6, 8, 10)]

    (root / "checkpoints" / "step-000000010" / "normed-0.npz").write(b"damaged")
    (root / "summary.json").write(json.dumps(first.summary | {"status": "running"}).encode())
    uri = trained.summary["mlflow"]["tracking_uri"]
    again = helpers.train(out="s3://runs/a b/", tracking_uri=uri, **keys)

    assert again.summary["resumed_from"] == 8 and again.summary["mlflow"]["run_id"]
    assert again.summary["peers"] == local.summary["peers"]
    scores = (dml.load(f"{run.folder}:all").evaluate(shapes) for run in (again, local))
    assert next(scores) == next(scores)


def test_a_lease_holds_while_it_is_renewed_and_lapses_when_it_is_not(monkeypatch):
    folder = storage_path("s3://runs/leased")
    with folder.lock(), pytest.raises(dml.InputError, match="Another process"), folder.lock():
        pass
    (folder / ".lock").write(b"of a killed process")
    monkeypatch.setattr(s3, "LEASE_SECONDS", 1)
    with folder.lock():
        assert (folder / ".lock").read() != b"of a killed process"
    assert not folder.exists()


def test_a_process_whose_lease_was_taken_over_writes_no_more():
    folder = storage_path("s3://runs/taken")

    def refused():
        try:
            (folder / "summary.json").write(b"{}")
        except OSError as error:
            return "taken the folder over" in str(error)

    with folder.lock():
        (folder / ".lock").write(b"of another process")
        wait_for(refused)
    assert (folder / ".lock").read() == b"of another process"


def test_an_unreachable_store_is_named(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    result = helpers.run("train", "--nets", LINEAR, "--out", "s3://runs/other")
    assert result.returncode == 2 and "Cannot use s3://runs/other" in result.stderr
