"""Turns a MODEL argument into model files.

A MODEL is a model file, `RUN_DIR` for that run's best peer, `RUN_DIR:PEER` for one of its peers or
twins, or `RUN_DIR:all` for the ensemble of its peers. The folder of a pipeline that has delivered
a model stands for that model.
"""

import hashlib
import logging

from dml.errors import InputError, unknown
from dml.inference import from_checkpoint
from dml.inference.model_file import sibling_of
from dml.runs.folder import RunFolder
from dml.runs.storage import StoragePath, storage_path
from dml.runs.summary import PipelineSummary
from dml.system.paths import require_utf8

logger = logging.getLogger(__name__)


def locate(model: str, allow_code: bool = False) -> list[StoragePath]:
    """Returns the file of each model that a MODEL names.

    Those of a run that is unfinished, or that has lost them, are made from its newest checkpoint.
    `allow_code` says whether that may run the Python function that a model names.
    """
    root, member = _parse(model)
    if member is None and _is_model(root):
        return [root]
    if file := _delivered_keras_file(storage_path(model)):
        return [file]
    run = RunFolder(root)
    summary = run.run_summary()
    members = [entry.name for entry in summary.members]
    is_known = not member or member in [*members, "all"] or run.model_file(member).exists()
    if member and members and not is_known:
        raise unknown("peer", member, [*members, "all"])
    names = [member] if member else None
    if member == "all":
        names = [peer.name for peer in summary.peers]
    if summary.status != "finished":
        return from_checkpoint.best_so_far(run, summary, names, allow_code)
    return [
        file
        if (file := run.model_file(name)).exists()
        else from_checkpoint.restored(run, name, allow_code)
        for name in names or [summary.best_peer.name]
    ]


def announced(model: str, allow_code: bool = False) -> list[StoragePath]:
    """Does as `locate`, and tells the user if the model is that of an unfinished run."""
    files = locate(model, allow_code)
    if not _is_model(root := _parse(model)[0]) and not is_finished(run := RunFolder(root)):
        logger.info(
            f"{run} has not finished, so its best weights up to step "
            f"{run.run_summary().steps:,} are used."
        )
    return files


def pinned(model: str, folder: StoragePath, keep_earlier: bool, allow_code: bool) -> str:
    """Returns a MODEL that will not change. One of an unfinished run is copied into `folder`.

    `model` is any teacher or init. With `keep_earlier`, as on resuming, a copy that is there
    already stands for it.
    """
    try:
        root, member = _parse(model)
    except InputError:  # it may be a hub model or a checkpoint's prefix
        return model
    if _is_model(root) or member == "all" or not (run := RunFolder(root)).summary_file.exists():
        return model
    folder /= hashlib.sha256(f"{run.summary().id}:{member}".encode()).hexdigest()[:16]
    if not (keep_earlier and folder.children()):
        (file,) = announced(model, allow_code)
        if is_finished(run):
            return model
        folder.remove()
        for part in filter(None, [sibling_of(file), file]):
            (folder / part.name).write(part.read())
    return str(folder / min(folder.children(), key=len))


def is_finished(run: RunFolder) -> bool:
    """Returns whether a run or a pipeline has come to its end."""
    return run.summary().status == "finished"


def absolute(model: str) -> str:
    """Returns a MODEL in a form that holds in any current folder, after checking that it exists."""
    announced(model)
    root, member = _parse(model)
    require_utf8(root)
    return f"{root}:{member}" if member else str(root)


def run_of(model: str) -> RunFolder | None:
    """Returns the run that a MODEL names or whose `models` folder holds it, if there is one."""
    root, member = _parse(model)
    return _run_above(root) if member is None and _is_model(root) else RunFolder(root)


def _run_above(file: StoragePath) -> RunFolder | None:
    """Returns the run whose `models` folder a path is in."""
    folder, separator, _ = str(file).rpartition("/models/")
    run = RunFolder(storage_path(folder)) if separator else None
    return run if run and run.summary_file.exists() else None


def _parse(model: str) -> tuple[StoragePath, str | None]:
    """Splits a MODEL into a path that exists and the name after its colon, if it has one."""
    root, member = storage_path(model), None
    if not root.exists() and ":" in model.removeprefix("s3:"):
        folder, _, member = model.rpartition(":")
        root = storage_path(folder)
    if not root.exists():
        if root.name.endswith(".keras") and (run := _run_above(root)):
            return run.root, root.name.removesuffix(".keras")  # a model that is to be rebuilt
        raise InputError(f"There is no model at {model}. Name a run folder or a model file.")
    if not _is_model(root) and RunFolder(root).summary_file.exists():
        summary = RunFolder(root).summary()
        if isinstance(summary, PipelineSummary) and summary.result:
            path, _, delivered = summary.result.model.partition(":")
            for part in path.split("/"):
                root /= part
            return root, member or delivered or None
    return root, member


def _delivered_keras_file(root: StoragePath) -> StoragePath | None:
    """Returns the float model of a pipeline's delivery, which has an output that its peer lacks."""
    summary = RunFolder(root).summary() if RunFolder(root).summary_file.exists() else None
    if not (isinstance(summary, PipelineSummary) and summary.result and summary.result.keras_file):
        return None
    folder, name = summary.result.keras_file.split("/")
    return file if (file := root / folder / name).exists() else None


def _is_model(root: StoragePath) -> bool:
    """Returns whether a path is a model file or a SavedModel, rather than a run folder."""
    children = root.children()
    return "saved_model.pb" in children or (not children and "." in root.name)
