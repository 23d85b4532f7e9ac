"""MLflow's own server, on a store that runs have written."""

import logging
import os
import socket
import sys
from typing import NoReturn

from dml.errors import InputError
from dml.tracking import store

logger = logging.getLogger(__name__)


def serve(given: str | None, host: str, port: int) -> NoReturn:
    """Replace this process with the server."""
    uri = store.choose(given)
    if uri == store.OFF or uri.startswith(("http", "databricks")):
        raise InputError(f"{store.redact(uri)} is no database. Open a server in your browser.")
    file = store.sqlite_file(uri)
    if file and not file.exists():
        raise InputError(
            f"There is no MLflow store at {file}. "
            "Run this in the folder where you trained, or give --tracking-uri."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        reason = error.strerror.split(" (while")[0] if error.strerror else error
        raise InputError(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another --port or --host."
        ) from error

    shown = "localhost" if host in ("0.0.0.0", "::") else host
    logger.info(f"Open http://{shown}:{port} and choose 'Model training'. Ctrl-C stops the server.")
    small = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    command = ["mlflow", "server", "--host", host, "--port", str(port), "--workers", "1"]
    command += ["--uvicorn-opts", "--log-level warning"]
    if file:
        command += ["--artifacts-destination", store.artifact_root(file)]
    environment = small | dict(os.environ) | {"MLFLOW_BACKEND_STORE_URI": uri}
    os.execve(sys.executable, [sys.executable, "-P", "-m", *command], environment)
