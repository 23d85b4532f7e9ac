"""Starts MLflow's own server on a store that runs have written."""

import logging
import os
import socket
import sys
from typing import NoReturn

from dml.errors import InputError
from dml.tracking import store

logger = logging.getLogger(__name__)


def serve(tracking_uri: str | None, host: str, port: int) -> NoReturn:
    """Replaces this process with the server.

    Args:
        tracking_uri: The store that the user named, if any. It must be a database.
        host: The address to listen on.
        port: The port to listen on.
    """
    uri = store.choose(tracking_uri)
    if uri == store.OFF or uri.startswith(("http", "databricks")):
        raise InputError(f"{store.redact(uri)} is no database. Open a server in your browser.")
    file = store.sqlite_file(uri)
    if file and not file.exists():
        raise InputError(
            f"There is no MLflow store at {file}. "
            "Run this in the folder where you trained, or give --tracking-uri."
        )
    _check_can_listen(host, port)

    url = f"http://{'localhost' if host in ('0.0.0.0', '::') else host}:{port}"
    logger.info(f"Open {url} and choose 'Model training'. Ctrl-C stops the server.")
    defaults = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    command = ["mlflow", "server", "--host", host, "--port", str(port), "--workers", "1"]
    command += ["--uvicorn-opts", "--log-level warning"]
    if file:
        command += ["--artifacts-destination", store.artifact_root(file)]
    environment = defaults | dict(os.environ) | {"MLFLOW_BACKEND_STORE_URI": uri}
    os.execve(sys.executable, [sys.executable, "-P", "-m", *command], environment)


def _check_can_listen(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        reason = error.strerror.partition(" (while")[0] if error.strerror else error
        raise InputError(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another --port or --host."
        ) from error
