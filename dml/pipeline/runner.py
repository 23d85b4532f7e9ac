"""Runs a pipeline's stages in order. One whose inputs have changed gets a new folder."""

import contextlib
import logging
import signal
import time
import uuid
from collections.abc import Callable

from dml.errors import DeliveredEarly, InputError, Interrupted
from dml.inference.locate import is_finished
from dml.launch import Setup, folder
from dml.launch.signals import Signals
from dml.pipeline.budget import Budget
from dml.pipeline.stages import deliver
from dml.pipeline.stages.base import Context, NamedStage
from dml.pipeline.stages.train import Train
from dml.runs.events import Listener
from dml.runs.folder import RUNS, RunFolder
from dml.runs.killed import settle
from dml.runs.summary import FORMAT, PipelineSummary, Repeats, StageRecord
from dml.runs.summary_writer import SummaryWriter
from dml.system import host_memory
from dml.system.paths import naming_a_full_disk
from dml.system.scratch import remove_abandoned
from dml.tracking.sender import sending

logger = logging.getLogger(__name__)

Writer = SummaryWriter[PipelineSummary]


def run(
    stages: list[NamedStage],
    out: object,
    setup: Setup,
    listener: Listener,
    on_finished: Callable[[StageRecord, RunFolder], None] = lambda record, folder: None,
    summarise_repeats: Callable[[RunFolder], Repeats] | None = None,
    budget: Budget | None = None,
) -> RunFolder:
    """Runs, resumes or skips each stage, and returns the pipeline's folder.

    Args:
        out: The address of the pipeline's folder, or None for a new one.
        listener: Gets the events of the stages that train.
        on_finished: Called after each stage, skipped or not, with the stage's own folder.
        summarise_repeats: Gives the summary's `repeats`, once all stages have finished.
        budget: Takes the place of the stages' own times, which then only share it out.

    Raises:
        DeliveredEarly: Ctrl-C came after a `teach` stage had begun, in a pipeline that delivers.
    """
    setup.check(out)
    with Signals() as signals, naming_a_full_disk(out or RUNS), folder.claimed(out) as pipeline:
        remove_abandoned()
        settle(pipeline)
        writer = open_summary(pipeline)
        for named in stages:
            if isinstance(named.stage, deliver.Deliver):
                named.stage.check_destination(pipeline)
        uri = setup.store(pipeline, writer.summary)
        context = Context(pipeline, setup.model_copy(update={"tracking_uri": uri}), listener)
        last = stages[-1].stage if stages else None
        context.is_anytime = isinstance(last, deliver.Deliver) and bool(last.frozen)
        is_stopped = False
        writer.update(status="running", current=[], error=None, repeats=None)
        with sending(pipeline, uri, lambda tracking: writer.update(mlflow=tracking)):
            try:
                for number, named in enumerate(stages, 1):
                    delivers = context.is_anytime and named.stage is last
                    if not delivers and (is_stopped or not _paced(stages[number - 1 :], budget)):
                        continue
                    if delivers and is_stopped and _keeps_result(named, context, writer):
                        continue
                    kind = "" if named.kind == named.name else f" ({named.kind})"
                    logger.info(f"\nStage {number} of {len(stages)}: {named.name}{kind}")
                    if delivers and not is_stopped:
                        signals.defer()  # a first Ctrl-C asks for just this
                    try:
                        record = context.done[named.name] = _complete(named, context, writer)
                    except Interrupted as error:
                        if delivers or not _can_deliver(error, named, context, writer):
                            raise
                        is_stopped = True
                    else:
                        on_finished(record, pipeline.stage(record.folder))
                    finally:
                        writer.update(current=[done.folder for done in context.done.values()])
            except BaseException as error:
                with contextlib.suppress(OSError):  # the disk may be what failed
                    _record_failure(writer, error)
                raise
            repeats = summarise_repeats(pipeline) if summarise_repeats else None
            deliveries = [record for record in context.done.values() if record.kind == "deliver"]
            result = deliver.publish(pipeline, deliveries[-1]) if deliveries else None
            result = result or (writer.summary.result if is_stopped else None)
            status = "interrupted" if is_stopped else "finished"
            writer.update(status=status, repeats=repeats, result=result)
    if is_stopped:
        message = f"Stopped early. The same command with --out {pipeline} goes on from there."
        raise DeliveredEarly(message, signal.SIGINT, str(pipeline))
    return pipeline


def _paced(stages: list[NamedStage], budget: Budget | None) -> bool:
    """Gives the first of the stages that are left its time. Returns False if it has none at all."""
    timed = [n.stage for n in stages if isinstance(n.stage, Train) and n.stage.config.time]
    if not (budget and timed and timed[0] is stages[0].stage):
        return True
    timed[0].pace = budget.pace([stage.config.time or 0 for stage in timed])
    if timed[1:] or stages[0].kind == "teach" or budget.has_time_to_train():
        return True
    logger.info(f"\nNo time is left for the stage {stages[0].name}.")
    return False


def _keeps_result(named: NamedStage, context: Context, writer: Writer) -> bool:
    """Returns whether a pass that was stopped has nothing to add to what was delivered before."""
    stage = named.stage
    return bool(
        isinstance(stage, deliver.Deliver)
        and writer.summary.result
        and stage.has_nothing_new(context)
    )


def _can_deliver(error: Interrupted, named: NamedStage, context: Context, writer: Writer) -> bool:
    """Keeps what an interrupted stage has made, and returns whether Ctrl-C has a model to ship."""
    if not context.is_anytime or error.signal != signal.SIGINT:
        return False
    for record in writer.summary.stages:
        run = context.pipeline.stage(record.folder)
        if record.status == "running" and run.summary_file.exists() and is_finished(run):
            context.done[named.name] = record
    ending = {"status": "interrupted", "ended": time.time()}
    records = writer.summary.stages
    writer.update(
        stages=[r.model_copy(update=ending) if r.status == "running" else r for r in records]
    )
    return bool(context.done)


def open_summary(pipeline: RunFolder) -> Writer:
    """Returns the writer of a pipeline's summary, and refuses a folder that holds anything else."""
    folder.check_usable(pipeline)
    if not pipeline.summary_file.exists():
        empty = PipelineSummary(
            format=FORMAT,
            id=uuid.uuid4().hex,
            status="running",
            started=time.time(),
            mlflow=None,
            stages=[],
            current=[],
        )
        return SummaryWriter(pipeline, empty)
    summary = pipeline.summary()
    if not isinstance(summary, PipelineSummary):
        raise InputError(f"{pipeline} holds a single run. Choose another --out.")
    return SummaryWriter(pipeline, summary)


def _complete(named: NamedStage, context: Context, writer: Writer) -> StageRecord:
    """Returns the record of a finished attempt at the stage, after doing what that still needs."""
    attempts = [record for record in writer.summary.stages if record.name == named.name]
    work = named.stage.prepare(context, attempts)
    if earlier := next((record for record in attempts if record.key == work.key), None):
        place = earlier.folder
        has_files = named.kind == "register" or context.pipeline.stage(place).root.children()
        if earlier.status == "finished" and has_files:
            logger.info("Its inputs have not changed, so it is skipped.")
            return earlier
    elif attempts:
        place = f"{named.name}+{len(attempts)}"
        logger.info(f"Its inputs have changed, so it runs again, in {place}.")
    else:
        place = named.name
    if not earlier:
        folder.check_usable(context.pipeline.stage(place))

    def save(record: StageRecord) -> StageRecord:
        others = [other for other in writer.summary.stages if other.folder != place]
        writer.update(stages=[*others, record])
        return record

    record = save(
        StageRecord(
            name=named.name,
            kind=named.kind,
            key=work.key,
            folder=place,
            status="running",
            started=time.time(),
        )
    )
    result = work.run(context.pipeline.stage(place).root)
    host_memory.release()
    return save(
        record.model_copy(update={"status": "finished", "result": result, "ended": time.time()})
    )


def _record_failure(writer: Writer, error: BaseException) -> None:
    status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
    outcome = {"status": status, "error": str(error), "ended": time.time()}
    stages = [
        record.model_copy(update=outcome) if record.status == "running" else record
        for record in writer.summary.stages
    ]
    writer.update(stages=stages, **outcome)
