"""From a config to a finished run folder."""

import contextlib
import logging
import signal

from dml.config import Config
from dml.data import Dataset
from dml.errors import Interrupted, TrainingError
from dml.launch import folder
from dml.launch.setup import Setup
from dml.launch.signals import Signals
from dml.plan import inputs
from dml.plan import resolve as plan
from dml.runs.events import Event, Listener, Started
from dml.runs.folder import RunFolder
from dml.runs.summary_writer import SummaryWriter
from dml.tracking import registry, store
from dml.tracking.sender import sending

logger = logging.getLogger(__name__)


def launch(config: Config, out: object, setup: Setup, listener: Listener) -> RunFolder:
    """Train `config` to the end in `out` (None for a new folder), from where it stands there."""
    setup.check(out)
    with Signals() as signals, folder.claimed(out) as run:
        folder.check_usable(run)
        config, dataset, digests = prepare(config, run, setup)
        earlier = folder.earlier(run, config, dataset, digests)
        uri = setup.store(run, earlier)
        try:
            writer = SummaryWriter(run, earlier or folder.begin(run, config, dataset, digests))
            for warning in writer.summary.get("warnings", []):
                logger.warning(f"{warning}")
            if uri != store.OFF and store.redact(uri) != store.recorded(writer.summary):
                writer.update(mlflow={"tracking_uri": store.redact(uri), "run_id": None})
            with sending(run, uri, lambda where: writer.update(mlflow=where)):
                if writer.summary["status"] == "finished":
                    logger.info(f"{run} has already finished, so nothing is trained.")
                else:
                    _train(config, dataset, run, setup, writer, signals, listener)
        except OSError as error:
            raise TrainingError(f"Cannot write to {run}: {error.strerror or error}.") from error
    if signals.received:  # too late to stop this run, but not what would follow it
        raise Interrupted(f"Stopped, after {run} had finished.", signals.received)
    return run


def prepare(config: Config, run: RunFolder, setup: Setup) -> tuple[Config, Dataset, dict[str, str]]:
    """Models in MLflow are copied into the run folder, where every worker can see them."""
    config, dataset = plan.resolve(config)

    def fetch(model: str) -> str:
        return registry.fetch(model, setup.store(run), run.root / ".inputs")

    teachers = [t.model_copy(update={"path": fetch(t.path)}) for t in config.teachers]
    peers = [p.model_copy(update={"init": p.init and fetch(p.init)}) for p in config.peers]
    config = config.model_copy(update={"teachers": teachers, "peers": peers})
    config, digests = inputs.resolve(config, dataset)
    return config, dataset, digests


def _train(
    config: Config,
    dataset: Dataset,
    run: RunFolder,
    setup: Setup,
    writer: SummaryWriter,
    signals: Signals,
    listener: Listener,
) -> None:
    def on_event(event: Event) -> None:
        if isinstance(event, Started):
            signals.defer()
        writer.on_event(event)
        listener(event)

    try:
        with contextlib.chdir("."):  # Ray nodes that share a disk replace a job's folder meanwhile
            results = setup.fit(config, dataset, run, on_event, signals.should_stop)
        if results is None:
            raise Interrupted(
                f"Saved at step {writer.summary['steps']}. "
                f"The same command with --out {run} resumes.",
                signals.received or signal.SIGINT,
            )
    except BaseException as error:
        with contextlib.suppress(OSError):  # the disk may be what failed
            if writer.started and isinstance(error, KeyboardInterrupt):
                writer.update(status="interrupted")
            elif writer.started:
                writer.update(status="failed", error=str(error))
            elif "peers" not in writer.summary:  # it never began, so the folder is free again
                run.config_file.remove()
                run.summary_file.remove()
        raise
    writer.update(status="finished", **results)
