"""Turn a MODEL argument into model files."""

from dml.errors import InputError, unknown
from dml.run_folder import RunFolder, Summary
from dml.storage import Place, place


def locate(model: str) -> list[Place]:
    """The files behind `FILE.keras`, `RUN_DIR`, `RUN_DIR:PEER` or `RUN_DIR:all`."""
    root, member = place(model), None
    if not root.exists() and ":" in model:
        folder, _, member = model.rpartition(":")
        root = place(folder)
    if not root.exists():
        raise InputError(f"There is no model at {model}. Name a run folder or a .keras file.")
    if member is None and root.name.endswith(".keras") and not root.children():
        return [root]
    run = RunFolder(root)
    summary = run.summary()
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


def merit(validation: dict[str, float]) -> tuple[float, float]:
    """Orders validation results from worst to best."""
    return validation["accuracy"], -validation["loss"]


def best_peer(summary: Summary) -> str:
    return max(summary["peers"], key=lambda peer: merit(peer["validation"]))["name"]
