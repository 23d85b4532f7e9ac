"""Turns a MODEL argument into model files.

A MODEL is a model file, `RUN_DIR` for that run's best peer, `RUN_DIR:PEER` for one of its peers or
twins, or `RUN_DIR:all` for the ensemble of its peers. The folder of a pipeline that has delivered
a model stands for that model.
"""

from dml.errors import InputError, unknown
from dml.runs.folder import RunFolder
from dml.runs.storage import StoragePath, storage_path
from dml.runs.summary import PipelineSummary


def locate(model: str) -> list[StoragePath]:
    """Returns the file of each model that a MODEL names. A run that has not finished is refused."""
    root, member = _parse(model)
    if member is None and _is_model(root):
        return [root]
    run = RunFolder(root)
    summary = run.run_summary()
    if summary.status != "finished":
        raise InputError(
            f"{run} has no models yet: its status is '{summary.status}'. "
            "The command that started it, with this folder as --out, resumes it."
        )
    if member == "all":
        return [run.model_file(peer.name) for peer in summary.peers]
    names = [entry.name for entry in summary.members]
    if member and member not in names:
        raise unknown("peer", member, [*names, "all"])
    return [run.model_file(member or summary.best_peer.name)]


def absolute(model: str) -> str:
    """Returns a MODEL in a form that holds in any current folder, after checking that it exists."""
    locate(model)
    root, member = _parse(model)
    return f"{root}:{member}" if member else str(root)


def run_of(model: str) -> RunFolder | None:
    """Returns the run that a MODEL names or whose `models` folder holds it, if there is one."""
    root, member = _parse(model)
    if member is None and _is_model(root):
        folder, separator, _ = str(root).rpartition("/models/")
        if not separator or not (storage_path(folder) / "summary.json").exists():
            return None
        root = storage_path(folder)
    return RunFolder(root)


def _parse(model: str) -> tuple[StoragePath, str | None]:
    """Splits a MODEL into a path that exists and the name after its colon, if it has one."""
    root, member = storage_path(model), None
    if not root.exists() and ":" in model.removeprefix("s3:"):
        folder, _, member = model.rpartition(":")
        root = storage_path(folder)
    if not root.exists():
        raise InputError(f"There is no model at {model}. Name a run folder or a model file.")
    if not _is_model(root) and RunFolder(root).summary_file.exists():
        summary = RunFolder(root).summary()
        if isinstance(summary, PipelineSummary) and summary.result:
            path, _, delivered = summary.result.model.partition(":")
            for part in path.split("/"):
                root /= part
            return root, member or delivered or None
    return root, member


def _is_model(root: StoragePath) -> bool:
    """Returns whether a path is a model file or a SavedModel, rather than a run folder."""
    children = root.children()
    return "saved_model.pb" in children or (not children and "." in root.name)
