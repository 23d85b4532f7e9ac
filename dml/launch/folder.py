"""Claims a run folder, and decides whether it holds this run, another one, or nothing."""

import contextlib
import itertools
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dml.config import Config
from dml.errors import InputError, format_list
from dml.plan import DatasetCache, Plan, resolve
from dml.plan.inputs import Fetch
from dml.plan.resume import StoredRun, resolve_against
from dml.runs.folder import RUNS, RunFolder
from dml.runs.storage import StoragePath, storage_path
from dml.runs.summary import FORMAT, PipelineSummary, Summary
from dml.runs.summary_writer import SummaryWriter


@contextlib.contextmanager
def claimed(out: object) -> Iterator[RunFolder]:
    """Locks `out`, or a new folder. One that is made here and then left empty is removed again."""
    root = storage_path(str(out)) if out else _new_folder()
    is_new = not out or not ("://" in str(out) or root.exists())
    with root.lock():
        try:
            yield RunFolder(root)
        finally:
            if is_new and not root.children():
                root.remove()


def check_usable(run: RunFolder) -> None:
    """Refuses a folder that holds something that dml did not write."""
    if run.root.children() and not run.summary_file.exists():
        raise InputError(
            f"{run} is not a run folder, and it holds {format_list(run.root.children())}. "
            "Choose a new or empty folder as --out."
        )


def plan_in(run: RunFolder, config: Config, datasets: DatasetCache, fetch: Fetch) -> Plan:
    """Returns the plan of `config` in this folder, which must be empty or hold that very run."""
    check_usable(run)
    if run.summary_file.exists() and isinstance(run.summary(), PipelineSummary):
        raise InputError(f"{run} holds a pipeline. Choose another --out.")
    if not (stored := StoredRun.read(run)):
        return resolve(config, datasets, fetch)
    plan, differences = resolve_against(stored, config, datasets, fetch)
    if differences:
        raise InputError(
            f"{run} holds another run: {format_list(differences)}. Choose another --out, "
            f"or give {run.config_file} as the recipe to go on with that run."
        )
    return plan


def open_summary(run: RunFolder, plan: Plan, request: dict[str, Any]) -> SummaryWriter[Summary]:
    """Returns the writer of the run's summary, after marking an empty folder as this run's."""
    if run.summary_file.exists():
        summary = run.run_summary()
        if run.config_file.exists() or summary.peers:  # else it was killed between the two files
            return SummaryWriter(run, summary)
    summary = Summary(
        format=FORMAT,
        id=uuid.uuid4().hex,
        status="running",
        steps=0,
        resumed_from=0,
        images_per_second=None,
        classes=plan.dataset.classes,
        images={name: len(split) for name, split in plan.dataset.splits().items()},
        fingerprint=plan.dataset.fingerprint,
        inputs=dict(plan.inputs),
        warnings=list(plan.warnings),
        request=request,
        mlflow=None,
    )
    writer = SummaryWriter(run, summary)
    writer.update()  # first, as the summary is what marks the folder as a run's
    run.write_config(plan.recipe)
    return writer


def _new_folder() -> StoragePath:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    names = itertools.chain([stamp], (f"{stamp}-{n}" for n in itertools.count(2)))
    while True:
        path = Path(RUNS, next(names))
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(
                f"Cannot make a folder in {path.parent.absolute()}: {error.strerror}. "
                "Choose another place with --out."
            ) from error
        return storage_path(path)
