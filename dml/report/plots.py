"""Draws the report's pictures. Class names stay out of them, and in the page's text."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)
from PIL import Image

from dml.evaluation.figures import subject
from dml.evaluation.protocols.base import Result
from dml.report.report_data import ModelRow, ReportData

THUMBNAIL_SIDE = 96
_CURVE_TITLES = {
    "train/task_loss": "training loss",
    "val/loss": "validation loss",
    "val/accuracy": "validation accuracy",
}
_MARKERS = {"peer": "o", "alone": "x", "teacher": "s", "export": "^"}


def curves(report: ReportData) -> str:
    """Returns a run's curves of loss and accuracy as a data URI. Twins are dashed."""
    figure, records = Figure((11, 3.2), layout="constrained"), report.run.history()
    for axes, (metric, title) in zip(figure.subplots(1, 3), _CURVE_TITLES.items(), strict=True):
        if metric == "train/task_loss" and not any(metric in row["metrics"] for row in records):
            metric = "train/loss"  # all that release 1 recorded
        for index, peer in enumerate(report.summary.peers):
            _draw_curve(axes, records, peer.name, metric, color=f"C{index}")
            if twin := peer.baseline:
                _draw_curve(axes, records, twin.name, metric, color=f"C{index}", linestyle="--")
        _label(axes, title, "step", y_in_percent="accuracy" in metric)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return data_uri(_png(figure))


def _draw_curve(
    axes: Axes, history: list[dict[str, Any]], member: str, metric: str, **style: Any
) -> None:
    records = [row for row in history if row["member"] == member and metric in row["metrics"]]
    steps = [record["step"] for record in records]
    values = [record["metrics"][metric] for record in records]
    marker = "o" if len(records) == 1 else ""  # one point makes no line
    axes.plot(steps, values, marker=marker, label=_legend_text(member), **style)


def trade_off(models: Sequence[ModelRow]) -> str:
    """Returns the plots of accuracy against parameters and against latency, as a data URI."""
    figure = Figure((11, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw_costs(left, models, [model.parameters for model in models], "parameters")
    _draw_costs(right, models, [model.latency_ms for model in models], "milliseconds for one image")
    return data_uri(_png(figure))


def _draw_costs(axes: Axes, models: Sequence[ModelRow], costs: list[float], x_label: str) -> None:
    """Draws a point for each model, with its row number in the table since names would overlap."""
    row_numbers = defaultdict(list)
    for index, (model, cost) in enumerate(zip(models, costs, strict=True)):
        point = cost, round(model.accuracy, 3)
        axes.plot(*point, _MARKERS[model.role], color=f"C{index}")
        row_numbers[point].append(str(index + 1))
    for point, numbers in row_numbers.items():
        axes.annotate(",".join(numbers), point, (5, 3), textcoords="offset points")
    axes.set(xscale="log", xlim=(min(costs) / 2, max(costs) * 2))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: _short_number(value)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(y=0.15)
    _label(axes, "accuracy", x_label, y_in_percent=True)


def recalls(class_recalls: np.ndarray) -> str:
    """Returns the recalls of all classes, `[classes]`, in rising order, as a data URI."""
    figure = Figure((11, 2.4), layout="constrained")
    axes = figure.subplots()
    axes.stairs(np.sort(class_recalls), fill=True)
    _label(axes, "recall", "classes, from the weakest to the strongest", y_in_percent=True)
    return data_uri(_png(figure))


def matching(results: list[Result]) -> bytes | None:
    """Returns a PNG file with the CMC or ROC curves of models on one task, if it has any."""
    figure = Figure((11, 3.2), layout="constrained")
    axes = figure.subplots()
    for result in results:
        label = _legend_text("all, concatenated" if result["concatenated"] else subject(result))
        if cmc := result.get("cmc"):
            axes.plot(range(1, len(cmc) + 1), cmc, ".-", label=label)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            _label(axes, "CMC: matched by this rank", "rank", y_in_percent=True)
        elif roc := result.get("roc"):
            axes.semilogx(roc["far"], roc["tar"], label=label)
            axes.xaxis.set_major_formatter(FuncFormatter(lambda far, _: f"{100 * far:g}%"))
            axes.xaxis.set_minor_formatter(NullFormatter())
            _label(axes, "ROC: true accept rate", "false accept rate", y_in_percent=True)
        else:
            return None
    axes.legend(loc="lower right", frameon=False)
    return _png(figure)


def thumbnail(pixels: np.ndarray) -> str:
    """Returns a small copy of an image, uint8 `[height, width, channels]`, as a data URI."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(buffer := io.BytesIO(), "png")
    return data_uri(buffer.getvalue())


def data_uri(png: bytes) -> str:
    """Returns a PNG file as text that can be the `src` of an image in the page."""
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _legend_text(name: str) -> str:
    """Puts a space first, since Matplotlib leaves out a label that starts with an underscore."""
    return f" {name}"


def _short_number(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    return f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"


def _label(axes: Axes, title: str, x_label: str, y_in_percent: bool) -> None:
    """Labels a plot, and gives it the look that all of them have."""
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xlabel(x_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if y_in_percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
    return buffer.getvalue()
