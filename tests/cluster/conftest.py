import os
import secrets
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.helpers import answers, free_port, started, wait_for


@pytest.fixture(scope="session")
def running_cluster(tmp_path_factory, s3_server):
    """A head with two CPUs, its Jobs API and a token. The root conftest keeps it offline."""
    port, dashboard, token = free_port(), free_port(), secrets.token_hex(32)
    folder, temporary = tmp_path_factory.mktemp("ray"), tempfile.mkdtemp()  # a short path
    command = ["ray", "start", "--head", "--block", "--num-cpus=2", f"--port={port}"]
    command += [f"--dashboard-port={dashboard}", f"--temp-dir={temporary}"]
    command += ["--object-store-memory=200000000", f"--dashboard-agent-listen-port={free_port()}"]
    environment = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    environment["RAY_enable_metrics_collection"] = "0"
    environment |= s3_server.settings if s3_server else {}
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    url = f"http://127.0.0.1:{dashboard}"
    with started(command, folder / "log.txt", env=environment, cwd=folder) as head:
        wait_for(lambda: "Ray runtime started" in (folder / "log.txt").read_text(), head)
        wait_for(lambda: answers(url), head)
        yield SimpleNamespace(address=f"127.0.0.1:{port}", url=url, token=token, head=head)
        for process in psutil.Process(head.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    shutil.rmtree(temporary, ignore_errors=True)


@pytest.fixture
def cluster(running_cluster, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", running_cluster.token)
    monkeypatch.setenv("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # one slow process fewer
    return running_cluster
