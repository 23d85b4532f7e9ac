"""Keep MLflow up to date from a process of its own.

So a slow or absent server cannot hold up training, and when training is killed outright, someone
is left to mark its runs KILLED. The sender finishes when its standard input closes, and reports
on its standard output, one JSON object a line.
"""

import contextlib
import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from dml.runs.summary import PipelineSummary, Tracking
from dml.tracking import store
from dml.tracking.pipelines import PipelineSync
from dml.tracking.sync import MlflowSync

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_SYNCS = 3

Report = Callable[[dict[str, Any]], None]


@contextlib.contextmanager
def sending(run: RunFolder, uri: str, found: Callable[[Tracking], None]) -> Iterator[None]:
    """Mirror `run` while the block runs. `found` gets the summary's `mlflow` entry."""
    if uri == store.OFF:
        yield
        return
    where, problem = store.redact(uri), None
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(run)],
        env=os.environ | {"MLFLOW_TRACKING_URI": uri},  # unlike an argument, others cannot see it
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of Ctrl-C
    )

    def listen() -> None:
        nonlocal problem
        for line in process.stdout or ():
            report = json.loads(line)
            if "problem" in report:
                if not problem:
                    logger.info(f"MLflow at {where} failed: {report['problem']}. The run goes on.")
                problem = report["problem"]
                continue
            if problem:
                logger.info(f"MLflow at {where} is back, and up to date.")
            problem = None
            with contextlib.suppress(OSError):  # the run reports a full disk itself
                found(Tracking(tracking_uri=where, run_id=report["run_id"]))

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield
    finally:
        process.stdin.close()  # type: ignore[union-attr]
        if run.summary_file.exists():
            failed = process.wait() != 0
            listener.join()
            if failed:
                logger.info(f"MLflow at {where} lacks part of this run. To send it: dml sync {run}")


def send(run: RunFolder, uri: str, ended: threading.Event, report: Report) -> bool:
    """Mirror `run` until `ended` is set, and once more. Returns whether everything arrived."""
    here = Path.cwd()
    with contextlib.suppress(Exception):  # slow, so done while the nets are built
        store.connect(uri)
    sync: Any = None  # of a run or of a pipeline, whichever the folder holds
    reported = None
    # The sender of a killed process must be done before that of the resumed one begins.
    with store.lock(f"sender of {run.summary().id}"):
        while True:
            last = ended.is_set()
            if not run.summary_file.exists():  # it was refused before it began
                return True
            try:
                os.chdir(here)  # Ray nodes that share a disk replace a job's folder with a copy
                summary = run.summary()
                if last and summary.status == "running":
                    summary = summary.model_copy(update={"status": "interrupted"})
                if isinstance(summary, PipelineSummary):
                    sync = sync or PipelineSync(run, summary, uri)
                    sync.sync(summary)
                elif summary.peers:
                    sync = sync or MlflowSync(run, summary, uri)
                    sync.sync(summary)
                state = {"run_id": sync.parent.id} if sync else {}
            except Exception as error:
                sync, state = None, {"problem": store.explain(error, uri)}
            if state and state != reported:
                report(reported := state)
            if last:
                return "problem" not in state
            ended.wait(SECONDS_BETWEEN_SYNCS)


def _main() -> None:
    reports = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # MLflow prints links to stdout
    ended = threading.Event()

    def wait() -> None:
        os.read(0, 1)
        ended.set()

    def report(state: dict[str, Any]) -> None:
        with contextlib.suppress(BrokenPipeError):
            reports.write(json.dumps(state).encode() + b"\n")

    threading.Thread(target=wait, daemon=True).start()
    run = RunFolder(storage_path(sys.argv[1]))
    sys.exit(not send(run, os.environ["MLFLOW_TRACKING_URI"], ended, report))


if __name__ == "__main__":
    _main()
