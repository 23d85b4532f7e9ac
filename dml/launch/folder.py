"""Claim a run folder, and decide whether it holds this run, another one, or nothing."""

import contextlib
import itertools
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from dml.config import Config
from dml.data import Dataset
from dml.errors import InputError, format_list
from dml.plan import resolve as plan
from dml.plan.inputs import warnings
from dml.runs.folder import FORMAT, RUNS, RunFolder, Summary
from dml.runs.storage import StoragePath, storage_path


@contextlib.contextmanager
def claimed(out: object) -> Iterator[RunFolder]:
    """Lock `out`, or a new folder. One that is made here and then left empty is removed again."""
    root = storage_path(str(out)) if out else _new_folder()
    made = not out or not ("://" in str(out) or root.exists())
    with root.lock():
        try:
            yield RunFolder(root)
        finally:
            if made and not root.children():
                root.remove()


def check_usable(run: RunFolder) -> None:
    if run.root.children() and not run.summary_file.exists():
        raise InputError(
            f"{run} is not a run folder, and it holds {format_list(run.root.children())}. "
            "Choose a new or empty folder as --out."
        )


def earlier(
    run: RunFolder, config: Config, dataset: Dataset, inputs: dict[str, str]
) -> Summary | None:
    """The summary of this very run, if it was started here before."""
    if not run.summary_file.exists():
        return None
    summary = run.summary()
    if "stages" in summary:
        raise InputError(f"{run} holds a pipeline. Choose another --out.")
    if not run.config_file.exists() and "peers" not in summary:  # killed between the two files
        return None
    changes = plan.changes(run.config(), config)
    if summary["fingerprint"] != dataset.fingerprint and not changes:
        changes = ["the images or their labels have changed"]
    known = summary["inputs"]
    changes += [
        f"{name} has changed" for name in known | inputs if known.get(name) != inputs.get(name)
    ]
    if changes:
        raise InputError(
            f"{run} holds another run: {format_list(changes)}. Choose another --out, "
            f"or give {run.config_file} as the recipe to go on with that run."
        )
    return summary


def begin(run: RunFolder, config: Config, dataset: Dataset, inputs: dict[str, str]) -> Summary:
    summary = {
        "format": FORMAT,
        "id": uuid.uuid4().hex,
        "status": "running",
        "steps": 0,
        "resumed_from": 0,
        "images_per_second": None,
        "classes": dataset.classes,
        "images": {name: len(split) for name, split in dataset.splits().items()},
        "fingerprint": dataset.fingerprint,
        "inputs": inputs,
        "warnings": warnings(config, dataset),
        "mlflow": None,
    }
    run.write_summary(summary)  # first: it marks the folder as a run's
    run.write_config(config)
    return summary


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
