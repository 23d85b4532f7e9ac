"""Run folders on a real S3-compatible server: SeaweedFS, if `weed` is installed."""

import contextlib
import functools
import json
import os
import secrets
import shutil
from pathlib import Path

import boto3
import pytest
from botocore.exceptions import BotoCoreError, ClientError

import dml
from dml.runs.storage import lease, s3, s3_client, storage_path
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
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1)
    with folder.lock():
        assert (folder / ".lock").read() != b"of a killed process"
    assert not folder.exists()


@pytest.mark.parametrize("successor", [b"of another process", None])
def test_a_process_whose_lease_is_taken_or_gone_writes_no_more(successor):
    folder, where = storage_path("s3://runs/taken"), {"Bucket": "runs", "Key": "taken/.lock"}
    with folder.lock():
        (folder / "summary.json").write(b"ours")
        boto3.client("s3").delete_object(**where)
        if successor:
            boto3.client("s3").put_object(**where, Body=successor)
        with pytest.raises(OSError, match="lease is lost"):
            (folder / "summary.json").write(b"too late")
        with pytest.raises(OSError, match="lease is lost"):
            (folder / "summary.json").remove()
    assert (folder / "summary.json").read() == b"ours"
    assert (folder / ".lock").read() == successor if successor else not (folder / ".lock").exists()
    folder.remove()


def test_a_lease_that_is_taken_just_before_the_end_is_left_to_its_new_holder():
    with storage_path("s3://runs/late").lock():
        boto3.client("s3").put_object(Bucket="runs", Key="late/.lock", Body=b"a successor")
    assert storage_path("s3://runs/late/.lock").read() == b"a successor"


def test_ray_workers_stop_writing_when_the_lease_is_gone(shapes):
    command = [*helpers.DML, "train", "--nets", LINEAR, "--data", shapes, "--steps", 10**6]
    command += ["--workers", 2, "--tracking-uri", "none", "--out", "s3://runs/ray"]
    history = storage_path("s3://runs/ray/history.jsonl")
    # Between checkpoints only the chief worker writes, so only it can notice.
    with started([*command, "--checkpoint-every", 10**6]) as process:
        wait_for(history.exists, process)
        boto3.client("s3").delete_object(Bucket="runs", Key="ray/.lock")
        assert process.wait(120) == 1
    assert "lease is lost" in Path("log.txt").read_text()


@pytest.mark.parametrize("length", [0, 10, s3.MIN_PART_BYTES + 10])
def test_the_end_of_a_file_is_replaced_and_read(length):
    file, start = storage_path(f"s3://runs/appended-{length}"), secrets.token_bytes(length)
    file.write(start + b"redone")
    file.write_after(length, b"new")
    assert file.read() == start + b"new"
    assert (file.size(), file.read(length + 1), file.read(length + 3)) == (length + 3, b"ew", b"")


@pytest.mark.parametrize(("attempts", "requests"), [(None, 7), ("1", 1), ("3", 3)])
def test_errors_are_waited_out_unless_the_user_sets_the_attempts(attempts, requests, monkeypatch):
    with helpers.Proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setenv("AWS_RETRY_MODE", "standard")
        if attempts:
            monkeypatch.setenv("AWS_MAX_ATTEMPTS", attempts)
        monkeypatch.setattr(s3_client, "_client", functools.cache(s3_client._client.__wrapped__))
        file = storage_path("s3://runs/patient")
        file.write(b"before")
        proxy.requests.clear()
        proxy.refuse = lambda: 503 if len(proxy.requests) <= 6 else None
        with pytest.raises(OSError, match="503") if attempts else contextlib.nullcontext():
            assert file.read() == b"before"
        assert len(proxy.requests) == requests


def test_an_unreachable_store_is_named(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    result = helpers.run("train", "--nets", LINEAR, "--out", "s3://runs/other")
    assert result.returncode == 2 and "Cannot use s3://runs/other" in result.stderr
