"""Which MLflow store to use, and how to open it. MLflow itself is imported only when needed."""

import contextlib
import hashlib
import io
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import filelock

from dml.errors import InputError
from dml.runs.folder import default_tracking_uri
from dml.runs.summary import FolderSummary

OFF = "none"
SQLITE = "sqlite:///"
_SCHEMES = ("http", "https", "sqlite", "postgresql", "mysql", "mssql", "databricks")
# The user's own values win. MLflow's defaults wait four minutes for a server that is down.
QUIET_AND_IMPATIENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
}


def choose(
    given: str | None, summary: FolderSummary | None = None, fallback: str | None = None
) -> str:
    """The flag, else the environment, else where this run was recorded, else the local store."""
    uri = given or os.environ.get("MLFLOW_TRACKING_URI") or recorded(summary)
    uri = uri or fallback or default_tracking_uri()
    if uri.lower() == OFF:
        return OFF
    if uri.startswith(SQLITE):
        return SQLITE + str(Path(uri.removeprefix(SQLITE)).expanduser().absolute())
    if not re.match(rf"({'|'.join(_SCHEMES)})(\+\w+)?://.|databricks$", uri) or "sqlite:" in uri:
        raise InputError(
            f"'{redact(uri)}' is no tracking URI. Give http://HOST:PORT, sqlite:///FILE.db, "
            "the URI of another database, or none."
        )
    return uri


def recorded(summary: FolderSummary | None) -> str | None:
    return summary.mlflow.tracking_uri if summary and summary.mlflow else None


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(SQLITE)) if uri.startswith(SQLITE) else None


def redact(uri: str) -> str:
    """The URI without a user, a password or a query, which can each hold a credential."""
    return re.sub(r"^(\w[\w+]*://)?.*@", r"\1", uri).split("?")[0] if not sqlite_file(uri) else uri


def explain(error: BaseException, uri: str) -> str:
    """One line on a failed call, without the URI's credentials."""
    while error.__cause__ or error.__context__:
        error = error.__cause__ or error.__context__  # type: ignore[assignment]
    text = " ".join(str(error).split()) or type(error).__name__
    if not sqlite_file(uri):
        user = uri.rpartition("@")[0].partition("://")[2]
        for secret in [*user.split(":", 1), *re.findall(r"[?&][^=&]*=([^&]+)", uri)]:
            for spelling in {secret, unquote(secret)} - {""}:
                text = text.replace(spelling, "***")
    return text[:300].rstrip(".")


def import_mlflow() -> Any:
    for name, value in QUIET_AND_IMPATIENT.items():
        os.environ.setdefault(name, value)
    import mlflow

    return mlflow


@contextlib.contextmanager
def using(uri: str) -> Iterator[None]:
    """For calls to MLflow from the user's own process, whose settings are put back afterwards.

    `models:/` URIs are looked up in MLflow's global store, whatever client is used. MLflow also
    prints links to stdout, which is for results, and warns of its own internals.
    """
    mlflow = import_mlflow()
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        mlflow.set_tracking_uri(uri)
        try:
            yield
        finally:
            mlflow.set_tracking_uri(before)


def lock(purpose: str) -> filelock.BaseFileLock:
    """Among this user's processes on this machine."""
    name = hashlib.sha256(purpose.encode()).hexdigest()[:32]
    return filelock.FileLock(Path(tempfile.gettempdir(), f"dml-locks-{os.getuid()}", name))


def connect(uri: str) -> Any:
    """An `MlflowClient`. A new SQLite store appears whole, so that two first runs cannot race."""
    mlflow = import_mlflow()
    if (file := sqlite_file(uri)) and not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with (
            filelock.FileLock(file.with_name(f".{file.name}.lock")),
            tempfile.TemporaryDirectory(prefix=".", dir=file.parent) as folder,
        ):
            if not file.exists():
                from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

                draft = Path(folder, file.name)
                SqlAlchemyStore(SQLITE + str(draft), artifact_root(file)).engine.dispose()
                draft.replace(file)
    return mlflow.MlflowClient(uri, uri)


def artifact_root(file: Path) -> str:
    return file.with_name(f"{file.stem}-artifacts").as_uri()
