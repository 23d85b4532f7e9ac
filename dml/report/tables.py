"""A finished run's results, for the terminal."""

import shlex
from typing import Any

from rich import box
from rich.table import Table

from dml.evaluation import figures
from dml.models.locate import best_peer
from dml.report.progress import console
from dml.runs.folder import RunFolder, Summary, default_tracking_uri


def verdict(baseline: dict[str, Any]) -> str:
    low, high = baseline["interval"]
    return "gain" if low > 0 else "worse" if high < 0 else "no clear gain"


def gain_text(baseline: dict[str, Any]) -> str:
    low, high = baseline["interval"]
    return f"{100 * baseline['gain']:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def size_text(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def print_export(result: dict[str, Any]) -> None:
    splits = [split for split in ("validation", "test") if split in result]
    table = new_table(result["model"], "size", "latency", *(f"{s} accuracy" for s in splits))
    kind = result["format"] + " int8" * result["int8"]
    for name, row in (("source (keras)", result["source"]), (kind, result)):
        scores = (f"{row[split]['accuracy']:.2%}" for split in splits)
        table.add_row(name, size_text(row["bytes"]), f"{row['latency_ms']:.2f} ms", *scores)
    out = console()
    out.print(table, soft_wrap=False)
    out.print(
        f"On {result['compared']} images, probabilities differ by at most "
        f"{result['difference']:.2g}, and {result['agreement']:.1%} of the labels agree. "
        f"Latency is for one image on this machine.\nWrote {result['path']}"
    )


def print_results(run: RunFolder) -> None:
    summary = run.summary()
    if "repeats" in summary:
        _print_repeats(summary["repeats"])
    else:
        print_scores(summary)
    print_places(run)


def _print_repeats(repeats: dict[str, Any]) -> None:
    gains = "gain" in repeats["all"]
    columns = ("gains by seed", "mean gain (95%)", "verdict") if gains else ("95%",)
    table = new_table("peer", f"{repeats['split']} accuracy", *columns)
    mean = [repeats["all"] | {"name": "mean of peers"}] if len(repeats["peers"]) > 1 else []
    for entry in [*repeats["peers"], *mean]:
        if gains:
            cells = [" ".join(f"{100 * gain:+.1f}" for gain in entry["gains"])]
            cells += [gain_text(entry), verdict(entry)] if entry["interval"] else ["", "one seed"]
        else:
            cells = [" to ".join(f"{bound:.2%}" for bound in entry["accuracy_interval"] or ())]
        table.add_row(entry["name"], f"{entry['accuracy']:.2%}", *cells)
    out = console()
    out.print(table, soft_wrap=False)
    out.print(
        f"Means and Student's 95% intervals over {repeats['count']} seeds, all on the same images."
        + " Gains are in points." * gains
    )
    for warning in repeats["warnings"]:
        out.print(f"Warning: {warning}")


def print_scores(summary: Summary) -> None:
    out = console()
    out.print(_accuracies(summary), soft_wrap=False)
    if "baseline" in summary["peers"][0]:
        out.print()
        out.print(_gains(summary), soft_wrap=False)
        out.print(
            f"Gains are in points, with a paired 95% interval over the "
            f"{summary['images']['test']:,} test images. It leaves out the spread between seeds."
        )
    elif "test" not in summary["images"]:
        out.print("There was no test data. Validation chose each model, so it flatters them.")
    for warning in summary.get("warnings", []):
        out.print(f"Warning: {warning}")
    for peer in summary["peers"]:
        if pruned := peer.get("pruning"):
            before, after = (size_text(pruned[f"compressed_bytes{s}"]) for s in ("_before", ""))
            zero = f"{pruned['sparsity']:.1%} of its kernel weights are zero"
            out.print(f"{peer['name']}: {zero}. Compressed, it is {after}, down from {before}.")


def print_places(run: RunFolder) -> None:
    summary, out = run.summary(), console()
    out.print(f"\nRun folder: {run}")
    if "peers" in summary:
        out.print(f"Best model: {run.model_file(best_peer(summary))}")
    if tracked := summary["mlflow"]:
        out.print(f"MLflow:     {_how_to_open(tracked['tracking_uri'])}")


def print_matching(result: dict[str, Any]) -> None:
    table = new_table(figures.subject(result), result["protocol"], "")
    for measure, cells in figures.rows(result).items():
        table.add_row(measure, *cells)
    console().print(table, "", figures.setting(result), soft_wrap=False)


def new_table(first: str, *numeric: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column(first, overflow="fold")
    for title in numeric:
        table.add_column(title, justify="right", overflow="fold")
    return table


def _accuracies(summary: Summary) -> Table:
    splits = [split for split in ("validation", "test") if split in summary["images"]]
    shown = {"accuracy": "accuracy"}
    if "map" in summary["peers"][0]["validation"]:  # on held-out identities
        shown = {"accuracy": "rank-1", "map": "mAP"}
    table = new_table("peer", "parameters", *(f"{s} {n}" for s in splits for n in shown.values()))
    members = list(summary["peers"])
    if ensemble := summary.get("ensemble"):
        total = sum(peer["parameters"] for peer in members)
        members.append(ensemble | {"name": "all (ensemble)", "parameters": total})
    for teacher in summary["teachers"]:
        searched = "map" in teacher["validation"] and "map" not in shown  # it has other classes
        members.append(teacher | {"name": f"{teacher['name']} (frozen{', rank-1' * searched})"})
    for member in members:
        scores = (f"{member[split][key]:.2%}" for split in splits for key in shown)
        table.add_row(member["name"], f"{member['parameters']:,}", *scores)
    return table


def _gains(summary: Summary) -> Table:
    table = new_table("peer", "alone", "together", "gain (95%)", "verdict")
    for peer in summary["peers"]:
        twin = peer["baseline"]
        scores = (f"{member['test']['accuracy']:.2%}" for member in (twin, peer))
        table.add_row(peer["name"], *scores, gain_text(twin), verdict(twin))
    return table


def _how_to_open(uri: str) -> str:
    if uri.startswith(("http", "databricks")):
        return uri
    return (
        "dml ui" if uri == default_tracking_uri() else f"dml ui --tracking-uri {shlex.quote(uri)}"
    )
