"""Add a file or a folder, and metrics, to the MLflow run of a finished run or pipeline."""

import logging
import os
from collections.abc import Mapping

from dml.runs.folder import RunFolder
from dml.runs.storage import StoragePath
from dml.tracking import store

logger = logging.getLogger(__name__)


def attach(
    run: RunFolder,
    file: StoragePath,
    tracking_uri: str | None,
    metrics: Mapping[str, float] = {},
) -> None:
    """A failure is only reported, since the file itself is safe."""
    summary = run.summary()
    run_id, uri = summary.mlflow and summary.mlflow.run_id, store.choose(tracking_uri, summary)
    database = store.sqlite_file(uri)
    if not run_id or uri == store.OFF or (database and not database.exists()):
        logger.info(f"{run} is in no MLflow store here, so {file.name} is not logged.")
        return
    # A run folder may be someone else's, and its server would get the user's credentials too.
    if not database and not (tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")):
        logger.info(
            f"{file.name} is not logged, since only {run} names its store. "
            f"If you trust that, add --tracking-uri {store.redact(uri)}"
        )
        return
    try:
        with store.using(uri), file.local() as path:
            client = store.connect(uri)
            for key, value in metrics.items():
                client.log_metric(run_id, key, value)
            if path.is_dir():
                client.log_artifacts(run_id, str(path), path.name)
            else:
                client.log_artifact(run_id, str(path))
        logger.info(f"Logged {file.name} to {store.redact(uri)}.")
    except Exception as error:
        logger.info(f"Cannot log {file.name} to {store.redact(uri)}: {store.explain(error, uri)}.")
