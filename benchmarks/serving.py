"""Measures `dml serve` beside `mlflow models serve`, with the same model file and photo.

    python -m benchmarks.serving MODEL_FILE PHOTO [--requests 20000] [--seconds 10]

Each server has its defaults, and runs alone. Four connections of this process ask it in a loop, on
the same cores. dml's memory is then followed over many more requests.
"""

import argparse
import base64
import contextlib
import http.client
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from dml.tracking import logged_model, store

CONNECTIONS = 4
BIN = Path(sys.executable).parent


@contextlib.contextmanager
def running(command: list[object]) -> Iterator[tuple[int, psutil.Process, float]]:
    """Starts a server, and gives its port, its process and the seconds until it answered."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | store.settings() | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    began = time.perf_counter()
    process = subprocess.Popen(
        [*map(str, command), "--port", str(port)],
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        while process.poll() is None:
            with contextlib.suppress(OSError):
                (link := http.client.HTTPConnection("127.0.0.1", port)).request("GET", "/health")
                link.getresponse()
                break
            time.sleep(0.02)
        yield port, psutil.Process(process.pid), time.perf_counter() - began
    finally:
        os.killpg(process.pid, signal.SIGKILL)


def rate(port: int, path: str, body: bytes, kind: str, goes_on: Callable[[], bool]) -> float:
    """Returns the requests a second that were answered, while `goes_on` said yes."""

    def ask(_: int) -> int:
        link, count = http.client.HTTPConnection("127.0.0.1", port), 0
        while goes_on():
            link.request("POST", path, body, {"Content-Type": kind})
            if b'"label"' not in (answer := link.getresponse().read()):
                raise RuntimeError(answer)
            count += 1
        return count

    began = time.perf_counter()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return sum(pool.map(ask, range(CONNECTIONS))) / (time.perf_counter() - began)


def lasting(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() < end


def counting(requests: int) -> Callable[[], bool]:
    sent = itertools.count()
    return lambda: next(sent) < requests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    photo = options.photo.read_bytes()

    with tempfile.TemporaryDirectory() as scratch:
        with store.using(store.OFF):
            folder = logged_model.save_pyfunc(options.model, Path(scratch), "", None)
        command = [BIN / "mlflow", "models", "serve", "-m", folder, "--env-manager", "local"]
        records = {"dataframe_records": [{"image": base64.b64encode(photo).decode()}]}
        request = "/invocations", json.dumps(records).encode(), "application/json"
        with running(command) as (port, _, ready):
            rate(port, *request, counting(50))
            theirs = rate(port, *request, lasting(options.seconds))
    print(f"mlflow models serve: {theirs:,.0f} requests/s, ready after {ready:.1f} s")

    request = "/predict", photo, "image/jpeg"
    with running([BIN / "dml", "serve", options.model]) as (port, process, ready):
        rate(port, *request, counting(50))
        ours = rate(port, *request, lasting(options.seconds))
        print(f"dml serve: {ours:,.0f} requests/s, ready after {ready:.1f} s. {ours / theirs:.1f}×")
        for quarter in range(5 if options.requests else 0):
            if quarter:
                rate(port, *request, counting(options.requests // 4))
            done, size = quarter * options.requests // 4, process.memory_info().rss / 1e6
            print(f"After {done:,} more requests: {size:.1f} MB")


if __name__ == "__main__":
    main()
