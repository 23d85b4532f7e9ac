"""Prints results to the terminal: those of runs, repeats, exports and matching protocols."""

import shlex
from typing import Any

from rich import box
from rich.table import Table

from dml import tasks
from dml.config.quantities import size_text
from dml.errors import format_list
from dml.evaluation import figures
from dml.report import headline
from dml.report.cohort import SPLIT_TITLES
from dml.report.numbers import finding, gain_text, percent, verdict
from dml.report.progress import console
from dml.runs.candidates import best_stage
from dml.runs.folder import DATABASES, RunFolder, default_tracking_uri
from dml.runs.headline import ACCURACY, BALANCED
from dml.runs.summary import (
    MeanGain,
    PeerSummary,
    Repeats,
    SameTimeSummary,
    Scores,
    SeedGain,
    Summary,
    TwinSummary,
)

MAX_LISTED_CLASSES = 10


def choice_sentences(summary: Summary, is_stage: bool = False) -> list[str]:
    """Returns the gains of a run's best peer, and a sentence if any net trained alone beat it."""
    key, peer = summary.selected_by, summary.best_peer
    sentences = [
        f"Against the same net trained alone for the same {alike}, its gain in points of test "
        f"{headline.title_of(summary, peer.metric)} is {gain_text(twin)}, "
        f"which is {finding(twin)}."
        for alike, twin in zip(("steps", "time"), peer.twins(), strict=False)
    ]
    if not sentences:
        sentences.append(
            "It is one stage of a pipeline, whose own page has the model to ship and any gain."
            if is_stage
            else "Its gain over training alone was not measured, as the run had no --baseline."
        )
    twins = [twin for each in summary.peers for twin in each.twins() if twin.validation]
    twin = max(twins, key=lambda twin: twin.validation[key], default=None)
    if twin and twin.validation[key] > peer.validation[key]:
        sentences.append(
            f"On validation data {twin.name} did better, with {percent(twin.validation[key])}, "
            "so training alone may serve you as well."
        )
    return sentences


def format_text(export: dict[str, Any]) -> str:
    """Returns the format in an export's result, as in `tflite` or `tflite int8`."""
    return f"{export['format']} int8" if export["int8"] else export["format"]


def device_sentences(file: dict[str, Any]) -> list[str]:
    """Says what a delivered or exported file asks of its device, and how it was checked there."""
    lines = []
    if (is_integer := file.get("integer_only")) is not None:
        hybrid = "It computes with floats, which NPUs and most microcontrollers cannot."
        lines.append("It computes in integers only." if is_integer else hybrid)
    if arena := file.get("arena_bytes"):
        lines.append(f"In TensorFlow Lite Micro it needs an arena of {arena:,} bytes.")
    if check := file.get("on_device"):
        lines.append(
            f"It ran there, and agreed with LiteRT on {check['agreement']:.0%} of "
            f"{check['compared']:.0f} images."
        )
    if names := file.get("companions"):
        lines.append(f"Its sources for firmware are {format_list(names)}.")
    return lines


def print_export(result: dict[str, Any]) -> None:
    """Prints the size, latency and score of an export beside those of its source."""
    splits = [split for split in ("validation", "test") if split in result]
    metric = result.get("metric", ACCURACY)  # a stage that an earlier release ran names none
    title = tasks.named(result.get("task", "classify")).TITLES[metric]
    table = new_table(result["model"], "size", "latency", *splits)
    for name, row in (("source (keras)", result["source"]), (format_text(result), result)):
        scores = (f"{row[split][metric]:.2%}" for split in splits)
        table.add_row(name, size_text(row["bytes"]), f"{row['latency_ms']:.2f} ms", *scores)
    cosine = result.get("embedding_cosine")  # a stage that an earlier release ran has none
    embeddings = f"The embeddings have a mean cosine of {cosine:.4f}. " if cosine else ""
    out = console()
    out.print(table, soft_wrap=False)
    out.print(
        f"On {result['compared']} images, probabilities differ by at most "
        f"{result['difference']:.2g}, and {result['agreement']:.1%} of the labels agree. "
        f"{embeddings}"
        + f"The scores are the {title}. " * bool(splits)
        + "Latency is for one image on this machine.",
        *device_sentences(result),
        f"Wrote {result['path']}",
        sep="\n",
    )


def print_results(run: RunFolder) -> None:
    """Prints the scores of a finished run, or of its repeats, and where to find the rest."""
    summary = run.summary()
    if isinstance(summary, Summary):
        print_scores(summary)
    elif summary.repeats:
        if best := best_stage(run):
            console().print(*headline.of_run(best.run_summary(), best.root.name), "", sep="\n")
        print_repeats(summary.repeats, tasks.named(run.trainings()[0].run_summary().task))
    print_places(run)


def print_repeats(repeats: Repeats, task: tasks.Task) -> None:
    """Prints the means over seeds, and the mean gains, in the metric of the runs' headlines."""
    has_gains = isinstance(repeats.all, SeedGain)
    columns = ("gains by seed", "mean gain (95%)", "verdict") if has_gains else ("95%",)
    metric = repeats.all.metric
    table = new_table("peer", f"{repeats.split} {task.TITLES[metric]}", *columns)
    means = [*repeats.peers, repeats.all] if len(repeats.peers) > 1 else repeats.peers
    for mean in means:
        if isinstance(mean, SeedGain):
            cells = _mean_gain_cells(mean)
        else:
            interval = getattr(mean, f"{metric}_interval") or ()
            cells = [" to ".join(f"{bound:.2%}" for bound in interval)]
        table.add_row(mean.name or "mean of peers", f"{getattr(mean, metric):.2%}", *cells)
    out = console()
    out.print(table, soft_wrap=False)
    if isinstance(repeats.all, SeedGain) and repeats.all.baseline_time:
        table = new_table("against one net with the same time", *columns)
        for mean in means:
            if isinstance(mean, SeedGain) and mean.baseline_time:
                table.add_row(mean.name or "mean of peers", *_mean_gain_cells(mean.baseline_time))
        out.print("", table, soft_wrap=False)
    note = f"Means and Student's 95% intervals over {repeats.count} seeds, all on the same images."
    out.print(f"{note} Gains are in points." if has_gains else note)
    for warning in repeats.warnings:
        out.print(f"Warning: {warning}")


def _mean_gain_cells(mean: MeanGain) -> list[str]:
    return [" ".join(f"{100 * gain:+.1f}" for gain in mean.gains), gain_text(mean), verdict(mean)]


def print_scores(summary: Summary) -> None:
    """Prints the headline of a finished run, its scores, its gains, and what may flatter them."""
    out = console()
    out.print(*headline.of_run(summary), "", sep="\n")
    out.print(_accuracy_table(summary), soft_wrap=False)
    if summary.peers[0].baseline:
        out.print()
        out.print(_gain_table(summary), soft_wrap=False)
        for note in same_time_notes(summary):
            out.print(note)
        title = headline.title_of(summary, summary.peers[0].metric)
        out.print(
            f"Gains are in points of {title}, with a paired 95% "
            f"interval over the {summary.images['test']:,} test images. "
            "It leaves out the spread between seeds."
        )
    for teacher in summary.teachers:
        for note in teacher.sample_note():
            out.print(note)
    for warning in summary.warnings:
        out.print(f"Warning: {warning}")
    for peer in summary.peers:
        if pruning := peer.pruning:
            out.print(
                f"{peer.name}: {pruning.sparsity:.1%} of its kernel weights are zero. "
                f"Compressed, it is {size_text(pruning.compressed_bytes)}, "
                f"down from {size_text(pruning.compressed_bytes_before)}."
            )


def same_time_notes(summary: Summary) -> list[str]:
    """Returns a sentence on the time of each same-time twin."""
    return [
        f"The cohort took {twin.cohort_seconds:,.0f} s for {summary.steps:,} steps, and "
        f"{twin.name} {twin.seconds:,.0f} s for {twin.steps:,}."
        for twin in summary.members
        if isinstance(twin, SameTimeSummary)
    ]


def print_places(run: RunFolder) -> None:
    """Prints where the run, its best model and its MLflow pages are."""
    summary, out = run.summary(), console()
    out.print(f"\nRun folder: {run}")
    if isinstance(summary, Summary):
        out.print(f"Best model: {run.model_file(summary.best_peer.name)}")
    elif summary.result:
        out.print(f"Model:      {run.root / summary.result.file}, with model.onnx beside it")
        out.print(f"Report:     {run.report_file}")
    if summary.mlflow:
        out.print(f"MLflow:     {_how_to_open(summary.mlflow.tracking_uri)}")


def print_score(result: dict[str, Any]) -> None:
    """Prints the first metric of an evaluation's task, in one line."""
    metric, title = next(iter(tasks.named(result.get("task", "classify")).TITLES.items()))
    print(f"{result['model']}: {result[metric]:.2%} {title} on {result['images']:,} images")


def print_evaluation(result: dict[str, Any]) -> None:
    """Prints a classifier's metrics on some images, and its weakest classes."""
    task = tasks.named(result["task"])
    overall = new_table(result["model"], f"{result['images']:,} images", "95% interval")
    for key, title in task.TITLES.items():
        interval = result[task.INTERVALS[key]] if key in task.INTERVALS else ()
        overall.add_row(title, percent(result[key], 2), " to ".join(map(percent, interval)))
    overall.add_row("loss", f"{result['loss']:.4f}")

    classes = [row for row in result["per_class"] if row["images"]]
    title = "class" if len(classes) <= MAX_LISTED_CLASSES else "weakest classes"
    shares = [key for key in result["per_class"][0] if key not in ("class", "images")]
    weakest = new_table(title, "images", *(key.replace("_", " ") for key in shares))
    for row in sorted(classes, key=lambda row: row["recall"])[:MAX_LISTED_CLASSES]:
        cells = ("-" if row[key] is None else percent(row[key]) for key in shares)
        weakest.add_row(row["class"], str(row["images"]), *cells)
    console().print(overall, "", weakest, soft_wrap=False)
    for warning in result["warnings"]:
        console().print(f"Warning: {warning}")


def print_matching(result: dict[str, Any]) -> None:
    """Prints the result of a matching protocol, and the setting that it was measured in."""
    table = new_table(figures.subject(result), result["protocol"], "")
    for measure, cells in figures.rows(result).items():
        table.add_row(measure, *cells)
    console().print(table, "", figures.setting(result), soft_wrap=False)


def new_table(text_title: str, *number_titles: str) -> Table:
    """Returns an empty table with one column of text, and then right-aligned columns of numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column(text_title, overflow="fold")
    for title in number_titles:
        table.add_column(title, justify="right", overflow="fold")
    return table


def _accuracy_table(summary: Summary) -> Table:
    """Returns a table with a row for each peer, for their ensemble, and for each teacher."""
    splits = summary.peers[0].splits()
    task = tasks.named(summary.task)
    keys = task.columns(bool(summary.imbalanced) or summary.selected_by == BALANCED)
    titles = {key: "balanced" if key == BALANCED else task.TITLES[key] for key in keys}
    columns = (f"{SPLIT_TITLES[split]} {title}" for split in splits for title in titles.values())
    table = new_table("peer", "parameters", *columns)

    def add_row(name: str, parameters: int, scores: Scores) -> None:
        values = (scores.splits().get(split, {}).get(key) for split in splits for key in titles)
        cells = ("" if value is None else percent(value, 2) for value in values)
        table.add_row(name, f"{parameters:,}", *cells)

    for peer in summary.peers:
        add_row(peer.name, peer.parameters, peer)
    if summary.ensemble:
        add_row("all (ensemble)", sum(peer.parameters for peer in summary.peers), summary.ensemble)
    for teacher in summary.teachers:
        has_other_classes = teacher.is_by_retrieval and not task.USES_EMBEDDINGS
        by_retrieval = "rank-1" if ACCURACY in titles else "by retrieval"
        remark = f"frozen, {by_retrieval}" if has_other_classes else "frozen"
        add_row(f"{teacher.name} ({remark})", teacher.parameters, teacher)
    if BALANCED in titles:
        rates = (percent(splits[split]["majority_rate"], 2) for split in splits)
        table.add_row("majority rate", "", *(cell for rate in rates for cell in (rate, "")))
    return table


def _gain_table(summary: Summary) -> Table:
    """Returns a table that compares each peer with its twins on the test images."""
    table = new_table("peer", "alone", "together", "gain (95%)", "verdict")
    for label, peer, twin in comparisons(summary):
        accuracies = (f"{member.test[peer.metric]:.2%}" for member in (twin, peer))
        table.add_row(label, *accuracies, gain_text(twin), verdict(twin))
    return table


def comparisons(summary: Summary) -> list[tuple[str, PeerSummary, TwinSummary]]:
    """Returns each peer with each of its twins, under a label that says what the two had alike."""
    rows: list[tuple[str, PeerSummary, TwinSummary]] = []
    for peer in summary.peers:
        if peer.baseline:
            label = f"{peer.name}, same steps" if peer.baseline_time else peer.name
            rows.append((label, peer, peer.baseline))
    timed = ((peer, peer.baseline_time) for peer in summary.peers)
    return rows + [(f"{peer.name}, same time", peer, twin) for peer, twin in timed if twin]


def _how_to_open(uri: str) -> str:
    """Returns the address of a store's pages, or the command that serves them."""
    if not uri.startswith(DATABASES):
        return uri
    if uri == default_tracking_uri():
        return "dml ui"
    return f"dml ui --tracking-uri {shlex.quote(uri)}"
