"""Takes a run from its config to a finished folder."""

import contextlib
import logging
import signal
from collections.abc import Callable
from dataclasses import replace

from dml.cluster import training as on_ray
from dml.config import Config
from dml.data.cache.folder import cache_path
from dml.errors import DataChanged, Interrupted, TrainingError, format_list
from dml.inference.locate import pinned
from dml.launch import folder
from dml.launch.features import datasets_for
from dml.launch.setup import Setup
from dml.launch.signals import Signals
from dml.plan import DatasetCache, Pace, Plan, StepSchedule, resolve
from dml.plan.resume import request_of
from dml.report.plan import plan_lines
from dml.runs.checkpoint_files import keep_only_results
from dml.runs.events import Event, Listener, Rescheduled, Saved, Started
from dml.runs.folder import RUNS, RunFolder
from dml.runs.killed import settle
from dml.runs.storage import storage_path
from dml.runs.summary import Results, Summary, Tracking
from dml.runs.summary_writer import SummaryWriter
from dml.system import clock, hardware, logs
from dml.system.paths import escaped, naming_a_full_disk
from dml.system.scratch import remove_abandoned
from dml.tracking import registry, store
from dml.tracking.sender import sending
from dml.training import devices, same_time

logger = logging.getLogger(__name__)


def launch(
    config: Config,
    out: object,
    setup: Setup,
    listener: Listener,
    datasets: DatasetCache | None = None,
    began: float | None = None,
    may_overrun: bool = False,
    repeat_of: RunFolder | None = None,
    pace: tuple[float, Pace] | None = None,
    is_anytime: bool = False,
) -> RunFolder:
    """Trains a run to its end, from where it stands in its folder, and returns that folder.

    Args:
        out: The address of its folder, or None for a new one.
        datasets: The data sets that this command has read before.
        began: The reading of `clock.now` from which a time budget counts. The default is now.
        may_overrun: Whether a budget that is too short is exceeded, and not refused.
        repeat_of: The same run with another seed, whose defaults a new run takes.
        pace: The deadline that takes the place of its time budget's, and how it is kept.
        is_anytime: Whether Ctrl-C ends the run where it stands, with its models and results.
    """
    began = began or clock.now()
    setup.check(out)
    with Signals() as signals, naming_a_full_disk(out or RUNS), folder.claimed(out) as run:
        remove_abandoned()
        settle(run)

        def fetch(model: str) -> str:
            model = registry.fetch(model, setup.store(run), run.downloads)
            return pinned(model, run.downloads, run.summary_file.exists(), setup.allow_code)

        datasets = datasets or datasets_for(setup)
        comparison = folder.plan_in(
            run, config, datasets, fetch, setup.accept_changed_data, repeat_of
        )
        plan = comparison.plan
        plan = replace(plan, deadline=plan.time and began + plan.time, may_overrun=may_overrun)
        if pace and plan.time:
            plan = replace(plan, deadline=pace[0], pace=pace[1])
        setup.check_batch(plan)
        try:
            writer = folder.open_summary(run, plan, request_of(config), comparison.data_changes)
            for warning in writer.summary.warnings:
                logger.warning(warning)
            uri = setup.store(run, writer.summary)
            if uri != store.OFF and store.redact(uri) != store.recorded(writer.summary):
                writer.update(mlflow=Tracking(tracking_uri=store.redact(uri), run_id=None))
            with sending(run, uri, lambda tracking: writer.update(mlflow=tracking)):
                if writer.summary.status == "finished" and _has_models(run, plan):
                    logger.info(f"{run} has already finished, so nothing is trained.")
                else:
                    keeps = "keep_checkpoints" in config.model_fields_set
                    _train(plan, run, setup, writer, signals, listener, keeps, is_anytime)
        except OSError as error:
            raise TrainingError(f"Cannot write to {run}: {error.strerror or error}.") from error
    if signals.received:  # too late to stop this run, but not what would follow it
        raise Interrupted(f"Stopped, after {run} had finished.", signals.received)
    return run


def dry_run(config: Config, out: object, setup: Setup) -> str:
    """Returns the plan that `launch` would follow, as text. Nothing is trained or stored."""
    setup.check(out)
    run = RunFolder(storage_path(str(out))) if out else None
    resumes = bool(run and run.downloads.exists())

    def fetch(model: str) -> str:
        copies = run.downloads if run and resumes else storage_path(cache_path("models"))
        return pinned(registry.cached(model, setup.tracking_uri), copies, resumes, setup.allow_code)

    if run:
        plan = folder.plan_in(run, config, DatasetCache(), fetch, setup.accept_changed_data).plan
    else:
        plan = resolve(config, fetch=fetch)
    setup.check_batch(plan)
    for warning in plan.warnings:
        logger.warning(warning)
    return "\n".join(plan_lines(plan, setup.describe_devices))


def _train(
    plan: Plan,
    run: RunFolder,
    setup: Setup,
    writer: SummaryWriter[Summary],
    signals: Signals,
    listener: Listener,
    keeps_checkpoints: bool,
    is_anytime: bool,
) -> None:
    """Trains, and keeps the summary true to how far the run has come and to how it ends.

    A finished run keeps its whole checkpoints only if the user has said how many.
    """
    started = is_cut_short = False

    def on_event(event: Event) -> None:
        nonlocal started
        if isinstance(event, Started) and event.is_cohort:
            signals.defer()
            if plan.time and not is_cut_short:
                run.write_config(_with_steps(plan.recipe, event))
            # Ray workers that restart after a fault start again, within this same process.
            resumed_from = writer.summary.resumed_from if started else event.step
            started = True
            writer.update(
                status="running",
                error=None,
                steps=event.step,
                resumed_from=resumed_from,
                devices=event.devices,
                micro_batches=event.micro_batches,
                peers=event.peers,
                teachers=event.teachers,
            )
        elif isinstance(event, Rescheduled):
            run.write_config(run.config().model_copy(update={"steps": event.steps}))
        elif isinstance(event, Saved):
            writer.update(steps=event.step)
        listener(event)

    try:
        pipeline = run.pipeline_summary()
        if not (pipeline and pipeline.request):  # dml distil has one plan for all its stages
            for line in plan_lines(plan, setup.describe_devices):
                logger.info(line)
        with contextlib.chdir("."):  # Ray nodes that share a disk replace a job's folder meanwhile
            try:
                results = _fit(plan, run, setup, on_event, signals.should_stop)
                if results is None and is_anytime and signals.received == signal.SIGINT:
                    is_cut_short, ended = True, _ended_at(writer.summary.steps, plan, run)
                    logger.info(f"Stopping at step {ended.schedule.steps:,}. Ctrl-C again aborts.")
                    with logs.quiet():
                        results = _fit(ended, run, setup, on_event, lambda: False)
            except DataChanged as error:
                names = _changed_images(plan)
                cause = f"Images are gone or have changed: {names}." if names else error
                raise TrainingError(
                    f"{cause} The run is saved at step {writer.summary.steps}. Undo that, or add "
                    f"{folder.ACCEPT_FLAG}, and the same command with --out {run} goes on."
                ) from error
        if results is None:
            raise Interrupted(
                f"Saved at step {writer.summary.steps}. The same command with --out {run} resumes.",
                signals.received or signal.SIGINT,
            )
    except BaseException as error:
        with contextlib.suppress(OSError):  # the disk may be what failed
            if started and isinstance(error, KeyboardInterrupt):
                writer.update(status="interrupted")
            elif started:
                writer.update(status="failed", error=str(error))
            elif not writer.summary.peers:  # it never began, so the folder is free again
                run.config_file.remove()
                run.index_file.remove()
                run.summary_file.remove()
        raise
    warnings = list(writer.summary.warnings)
    if names := _changed_images(plan):
        warnings.append(
            f"Images were deleted or changed while the run trained: {names}. "
            "It had read them before that, so its results are for the images as they were."
        )
    if not keeps_checkpoints:
        keep_only_results(run)
    writer.update(status="finished", warnings=warnings, **dict(results))
    run.same_time_twins.remove()


def _fit(
    plan: Plan, run: RunFolder, setup: Setup, listener: Listener, should_stop: Callable[[], bool]
) -> Results | None:
    if workers := setup.ray_workers():
        return on_ray.fit(plan, run, workers, listener, setup.allow_code, should_stop)
    devices.tune_cpu(hardware.cores(), for_one_net=plan.recipe.init == "pretrained")
    towers = devices.local_towers(setup.gpus_per_worker, plan.recipe.deterministic)
    return same_time.fit(plan, run, towers, listener, setup.allow_code, should_stop)


def _ended_at(step: int, plan: Plan, run: RunFolder) -> Plan:
    """Makes the step at which a run was saved its last, in its recipe and in its plan."""
    recipe = run.config().model_copy(update={"steps": step, "epochs": None})
    run.write_config(recipe)
    schedule = StepSchedule.of(recipe, plan.schedule.steps_per_epoch)
    return replace(plan, schedule=schedule, time=None, deadline=None, pace=None)


def _changed_images(plan: Plan) -> str:
    return format_list([escaped(name) for name in plan.dataset.changed()], 5)


def _has_models(run: RunFolder, plan: Plan) -> bool:
    """If a finished run lacks a model, resuming it from its last checkpoint writes that again."""
    members = [*plan.members, *(twin.member for twin in plan.same_time_twins)]
    suffixes = ("", ".template") if plan.recipe.siblings else ("",)
    names = [member.name + suffix for suffix in suffixes for member in members]
    if missing := [name for name in names if not run.model_file(name).exists()]:
        how = "rebuilt from its last checkpoint" if run.checkpoint_names() else "trained again"
        logger.info(f"{run} has lost the models {format_list(missing)}, so they are {how}.")
    return not missing


def _with_steps(recipe: Config, started: Started) -> Config:
    """Returns the recipe with the steps that its time budget became, so that it resumes exactly."""
    keys = ("steps", "validate_every", "checkpoint_every")
    update = {key: getattr(started, key) for key in keys} | {"time": None}
    if max(started.every) > 1:
        pairs = zip(recipe.peers, started.every, strict=True)
        update["peers"] = [peer.model_copy(update={"every": every}) for peer, every in pairs]
    return recipe.model_copy(update=update)
