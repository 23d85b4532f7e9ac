"""MLflow's model registry: `models:/` URIs in, and new versions out."""

import functools
import hashlib
import operator
import tempfile
from pathlib import Path
from typing import Any

from dml.data.cache import cache_path
from dml.errors import InputError
from dml.runs.storage import StoragePath, storage_path
from dml.tracking import store

PREFIX = "models:/"


def cached(model: str, tracking_uri: str | None) -> str:
    """As `fetch`, into the cache."""
    if not model.startswith(PREFIX):
        return model
    return fetch(model, store.choose(tracking_uri), storage_path(cache_path("models")))


def fetch(model: str, uri: str, folder: StoragePath) -> str:
    """A MODEL that needs no MLflow: a `models:/` URI is downloaded into `folder`, once.

    Only the model's own file is used. The code that an MLflow model carries is never run.
    """
    if not model.startswith(PREFIX):
        return model
    file = store.sqlite_file(uri)
    if uri == store.OFF or (file and not file.exists()):
        raise InputError(f"{model} needs an MLflow store. Name it with --tracking-uri.")
    with tempfile.TemporaryDirectory() as scratch, store.using(uri):
        try:
            download = store.import_mlflow().artifacts.download_artifacts
            root = Path(download(model, dst_path=scratch))
        except Exception as error:
            raise InputError(
                f"Cannot get {model} from {store.redact(uri)}: {store.explain(error, uri)}."
            ) from error
        files = [path for kind in ("keras", "tflite", "onnx") for path in root.rglob(f"*.{kind}")]
        found = [*files, *(path.parent for path in root.rglob("saved_model.pb"))]
        if not found:
            raise InputError(f"{model} holds no Keras file or SavedModel.")
        parts = {p: p.read_bytes() for p in sorted([found[0], *found[0].rglob("*")]) if p.is_file()}
        copy = folder / hashlib.sha256(b"".join(parts.values())).hexdigest()[:16] / found[0].name
        for path, content in parts.items():
            target = functools.reduce(operator.truediv, path.relative_to(found[0]).parts, copy)
            if not target.exists():
                target.write(content)
    return str(copy)


def register(client: Any, name: str, source: str, run_id: str, tags: dict[str, Any]) -> str:
    """Make the logged model `source` a version of `name`, once. Returns its `models:/` URI."""
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    versions = [v for v in client.search_model_versions(f"name = '{name}'") if v.source == source]
    texts = {key: str(value) for key, value in tags.items()}
    model_id = source.removeprefix(PREFIX)
    version = (
        versions[0]
        if versions
        else client.create_model_version(name, source, run_id, texts, model_id=model_id)
    )
    return f"{PREFIX}{name}/{version.version}"
