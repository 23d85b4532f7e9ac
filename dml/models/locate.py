"""Turn a MODEL argument into model files."""

from dml.errors import InputError, format_list, unknown
from dml.runs.folder import RunFolder, Summary
from dml.runs.storage import StoragePath, storage_path


def locate(model: str) -> list[StoragePath]:
    """The files behind a model file, `RUN_DIR`, `RUN_DIR:PEER` or `RUN_DIR:all`."""
    root, member = _parse(model)
    if member is None and _is_model(root):
        return [root]
    run = RunFolder(root)
    summary = run.summary()
    if "stages" in summary:
        raise InputError(
            f"{run} is a pipeline. Name a stage's folder: {format_list(root.children(), 8)}."
        )
    if summary["status"] != "finished":
        raise InputError(
            f"{run} has no models yet: its status is '{summary['status']}'. "
            "The command that started it, with this folder as --out, resumes it."
        )
    peers = [peer["name"] for peer in summary["peers"]]
    twins = [peer["baseline"]["name"] for peer in summary["peers"] if "baseline" in peer]
    if member == "all":
        return [run.model_file(name) for name in peers]
    if member and member not in peers + twins:
        raise unknown("peer", member, [*peers, *twins, "all"])
    return [run.model_file(member or best_peer(summary))]


def absolute(model: str) -> str:
    """The same model, from any current folder."""
    locate(model)
    root, member = _parse(model)
    return f"{root}:{member}" if member else str(root)


def run_of(model: str) -> RunFolder | None:
    """The run that a MODEL names, or whose `models` folder holds it."""
    root, member = _parse(model)
    if member is None and _is_model(root):
        folder, found, _ = str(root).rpartition("/models/")
        if not found or not (storage_path(folder) / "summary.json").exists():
            return None
        root = storage_path(folder)
    return RunFolder(root)


def selection_key(validation: dict[str, float]) -> tuple[float, float]:
    """Orders validation results from worst to best."""
    return validation.get("map", validation["accuracy"]), -validation["loss"]


def best_peer(summary: Summary) -> str:
    return max(summary["peers"], key=lambda peer: selection_key(peer["validation"]))["name"]


def _parse(model: str) -> tuple[StoragePath, str | None]:
    root, member = storage_path(model), None
    if not root.exists() and ":" in model.removeprefix("s3:"):
        folder, _, member = model.rpartition(":")
        root = storage_path(folder)
    if not root.exists():
        raise InputError(f"There is no model at {model}. Name a run folder or a model file.")
    return root, member


def _is_model(root: StoragePath) -> bool:
    children = root.children()
    return "saved_model.pb" in children or (not children and "." in root.name)
