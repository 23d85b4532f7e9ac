"""Draws the report's charts. Each fits a phone, and a wider page sets them side by side.

Names stay out of them. They are in a key in the page's text, where they cannot overprint.
"""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from dml.evaluation.calibration import coverage
from dml.evaluation.classify import ClassPredictions
from dml.evaluation.figures import subject
from dml.evaluation.protocols.base import Result
from dml.report.cohort import SPLIT_TITLES
from dml.report.headline import title_of
from dml.report.report_data import ModelRow, ReportData
from dml.report.templates import data_uri

CHART_INCHES = (3.5, 2.6)
_COLOURS = list(map(str, TABLEAU_COLORS.values()))
_MARKERS = {"o": "○", "s": "□", "^": "△", "D": "◇", "v": "▽", "+": "+", "x": "✕"}


class KeyEntry(NamedTuple):
    """What stands for one model in a chart, as a character and its colour."""

    symbol: str
    colour: str
    name: str


class Charts(NamedTuple):
    """Some charts as data URIs by their titles, and the key that they share."""

    images: dict[str, str]
    key: list[KeyEntry]


def curves(report: ReportData) -> Charts:
    """Returns a run's curves of loss and accuracy. A twin has its peer's colour, and is dashed."""
    lines = {}
    for index, peer in enumerate(report.summary.peers):
        lines[peer.name] = _colour(index), "-"
        if peer.baseline:
            lines[peer.baseline.name] = _colour(index), "--"
    records, images = report.run.history(), {}
    chosen_by = report.summary.selected_by
    titles = {"train/task_loss": "Training loss", "val/loss": "Validation loss"}
    titles[f"val/{chosen_by}"] = f"Validation {title_of(report.summary, chosen_by)}"
    for metric, title in titles.items():
        if metric == "train/task_loss" and not any(metric in row["metrics"] for row in records):
            metric = "train/loss"  # all that release 1 recorded
        if not any(metric in row["metrics"] for row in records):
            continue
        axes = _new_axes(title, "step", y_in_percent=not metric.endswith("loss"))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        for member, (colour, style) in lines.items():
            own = [row for row in records if row["member"] == member and metric in row["metrics"]]
            points = [row["step"] for row in own], [row["metrics"][metric] for row in own]
            axes.plot(*points, style, color=colour, marker="o" if len(own) == 1 else "")
        images[title] = _svg(axes)
    symbols = {"-": "━━", "--": "╍╍"}
    return Charts(images, [KeyEntry(symbols[s], colour, n) for n, (colour, s) in lines.items()])


def trade_off(models: Sequence[ModelRow], names: Sequence[str], metric: str, name: str) -> Charts:
    """Returns a validation metric against parameters and latency, for models of one data set.

    Without validation images there are no charts, since they would invite a choice on test data.
    """
    if not any(model.scores.validation for model in models):
        return Charts({}, [])
    markers = [list(_MARKERS)[index % len(_MARKERS)] for index in range(len(models))]
    costs: dict[str, list[float | None]] = {
        "parameters": [model.parameters for model in models],
        "milliseconds for one image": [model.timing.latency_ms for model in models],
    }
    images, title = {}, f"Validation {name}"
    for x_label, values in costs.items():
        axes = _new_axes(title, x_label, y_in_percent=True)
        for index, (model, cost) in enumerate(zip(models, values, strict=True)):
            if not cost:
                continue
            accuracy, spread = model.score("validation", metric) or 0, model.timing.latency_range_ms
            # Markers are hollow, so that a peer and a twin with equal scores both show.
            axes.plot(cost, accuracy, markers[index], color=_colour(index), mfc="none", mew=2, ms=9)
            if spread and x_label != "parameters":
                axes.plot(spread, [accuracy] * 2, color=_colour(index), linewidth=1)
        known = [cost for cost in values if cost] or [1]
        _log_x(axes, min(known) / 2, max(known) * 2)
        axes.margins(y=0.15)
        images[f"{title} against {x_label}"] = _svg(axes)
    key = [KeyEntry(_MARKERS[markers[i]], _colour(i), each) for i, each in enumerate(names)]
    return Charts(images, key)


def accuracy_by_coverage(predictions: ClassPredictions, split: str) -> str:
    """Returns the accuracy on a split's images that are answered, as the threshold falls."""
    thresholds = np.unique(np.quantile(predictions.confidence, np.linspace(0, 0.95, 60)))
    points = [coverage(predictions, threshold) for threshold in thresholds]
    title = f"{SPLIT_TITLES[split].capitalize()} accuracy of the answers"
    axes = _new_axes(title, "images answered", y_in_percent=True)
    axes.plot([point.answered for point in points], [point.accuracy or 0 for point in points], ".-")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _svg(axes)


def recalls(class_recalls: np.ndarray) -> str:
    """Returns the recalls of all classes, `[classes]`, in rising order."""
    axes = _new_axes("Recall", "classes, from the weakest up", y_in_percent=True)
    axes.stairs(np.sort(class_recalls), fill=True)
    return _svg(axes)


def matching(results: list[Result]) -> Charts | None:
    """Returns the CMC or ROC curves of models on one task, if it has any."""
    if not (axes := _matching_axes(results)):
        return None
    names = ["all, concatenated" if r["concatenated"] else subject(r) for r in results]
    key = [KeyEntry("━━", _colour(index), name) for index, name in enumerate(names)]
    return Charts({axes.get_title("left"): _svg(axes)}, key)


def matching_png(result: Result) -> bytes | None:
    """Returns a PNG file with the CMC or ROC curve of one result, if it has any."""
    axes = _matching_axes([result])
    return _saved(axes, format="png", dpi=200) if axes else None


def _matching_axes(results: list[Result]) -> Axes | None:
    if all(result.get("cmc") for result in results):
        axes = _new_axes("CMC: matched by this rank", "rank", y_in_percent=True)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        for index, cmc in enumerate(result["cmc"] for result in results):
            axes.plot(range(1, len(cmc) + 1), cmc, ".-", color=_colour(index))
        return axes
    if all(result.get("roc") for result in results):
        axes = _new_axes("ROC: true accept rate", "false accept rate", y_in_percent=True)
        for index, roc in enumerate(result["roc"] for result in results):
            axes.semilogx(roc["far"], roc["tar"], color=_colour(index))
        axes.xaxis.get_major_locator().set_params(numticks=4)  # type: ignore[call-arg]
        axes.xaxis.set_major_formatter(FuncFormatter(lambda far, _: f"{100 * far:g}%"))
        axes.xaxis.set_minor_locator(NullLocator())
        return axes
    return None


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _log_x(axes: Axes, low: float, high: float) -> None:
    """Makes the x axis logarithmic, with so few round ticks that their labels have room."""
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high))
    for steps in ((1, 2, 5), (1, 3), (1,)):
        ticks = [tick for tick in np.outer(powers, steps).ravel() if low <= tick <= high]
        if len(ticks) <= 5:
            break
    axes.set(xscale="log", xlim=(low, high))
    axes.set_xticks(ticks, map(_short_number, ticks))
    axes.xaxis.set_minor_locator(NullLocator())


def _short_number(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    return f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"


def _new_axes(title: str, x_label: str, y_in_percent: bool) -> Axes:
    """Returns an empty chart with the look that all of them have."""
    axes = Figure(CHART_INCHES, layout="constrained").subplots()
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xlabel(x_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if y_in_percent:
        axes.yaxis.set_major_formatter(lambda y, _: f"{100 * y:.4g}%" if y < 1.0001 else "")
    return axes


def _svg(axes: Axes) -> str:
    with matplotlib.rc_context({"svg.fonttype": "none"}):  # text stays text
        return data_uri(_saved(axes, format="svg", metadata={"Date": None}), "image/svg+xml")


def _saved(axes: Any, **options: Any) -> bytes:
    axes.figure.savefig(buffer := io.BytesIO(), **options)
    return buffer.getvalue()
