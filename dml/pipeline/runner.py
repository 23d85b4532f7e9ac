"""Run the stages in order. One whose inputs have changed gets a new folder, and keeps its old."""

import contextlib
import hashlib
import json
import logging
import uuid
from collections.abc import Callable
from typing import Any

from dml import logs
from dml.errors import InputError
from dml.launch import Setup, folder
from dml.launch.signals import Signals
from dml.pipeline.parsing import Step
from dml.pipeline.stage import Context, Record
from dml.runs.events import Listener
from dml.runs.folder import FORMAT, RunFolder
from dml.runs.summary_writer import SummaryWriter
from dml.tracking.sender import sending

logger = logging.getLogger(__name__)

Finished = Callable[[Record, RunFolder], None]


def run(
    steps: list[Step],
    out: object,
    setup: Setup,
    listener: Listener,
    finished: Finished,
    conclude: Callable[[RunFolder], dict[str, Any]] = lambda _: {},
) -> RunFolder:
    """`finished` hears of each stage, skipped or not, with the stage's own folder.

    `conclude` gives further entries for the summary, once all stages have finished.
    """
    setup.check(out)
    with Signals(), folder.claimed(out) as pipeline:
        folder.check_usable(pipeline)
        new = {"format": FORMAT, "id": uuid.uuid4().hex, "stages": [], "mlflow": None}
        writer = SummaryWriter(
            pipeline, pipeline.summary() if pipeline.summary_file.exists() else new
        )
        if "stages" not in writer.summary:
            raise InputError(f"{pipeline} holds a single run. Choose another --out.")
        uri = setup.store(pipeline, writer.summary)
        context = Context(pipeline, setup.model_copy(update={"tracking_uri": uri}), listener)
        for outdated in ("error", "repeats"):
            writer.summary.pop(outdated, None)
        writer.update(status="running", current=[])
        with sending(pipeline, uri, lambda where: writer.update(mlflow=where)):
            try:
                for number, step in enumerate(steps, 1):
                    logger.info(f"\nStage {number} of {len(steps)}: {step.name} ({step.kind})")
                    record = context.done[step.name] = _complete(step, context, writer)
                    writer.update(current=[done["folder"] for done in context.done.values()])
                    finished(record, RunFolder(context.folder(record)))
            except BaseException as error:
                status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
                broken = {"status": status, "error": str(error)}
                stages = [
                    r | broken if r["status"] == "running" else r for r in writer.summary["stages"]
                ]
                with contextlib.suppress(OSError):
                    writer.update(stages=stages, **broken)
                raise
            writer.update(status="finished", **conclude(pipeline))
    return pipeline


def _complete(step: Step, context: Context, writer: SummaryWriter) -> Record:
    with logs.quiet():
        inputs, work = step.stage.plan(context)
    key = hashlib.sha256(json.dumps([step.kind, inputs], sort_keys=True).encode()).hexdigest()[:32]
    tries = [record for record in writer.summary["stages"] if record["name"] == step.name]
    record = next((record for record in tries if record["key"] == key), None)
    intact = record and (step.kind == "register" or context.folder(record).children())
    if record and intact and record["status"] == "finished":
        logger.info("Its inputs have not changed, so it is skipped.")
        return record
    place = record["folder"] if record else f"{step.name}+{len(tries)}" if tries else step.name
    if tries and not record:
        logger.info(f"Its inputs have changed, so it runs again, in {place}.")
    record = {"name": step.name, "kind": step.kind, "key": key, "folder": place}

    def note(**entries: object) -> Record:
        others = [other for other in writer.summary["stages"] if other["folder"] != place]
        writer.update(stages=[*others, record | entries])
        return record | entries

    note(status="running")
    return note(status="finished", result=work(context.folder(record)))
