"""The report's pictures, as data URIs. Class names stay out of them, and in the page's text."""

import base64
import io
from typing import Any

import numpy as np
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
from dml.report.report_data import ReportData

THUMBNAIL = 96
_CURVES = {
    "train/loss": "training loss",
    "val/loss": "validation loss",
    "val/accuracy": "validation accuracy",
}
_MARKERS = {"peer": "o", "alone": "x", "teacher": "s", "export": "^"}


def curves(found: ReportData) -> str:
    """A twin has its peer's colour, dashed."""
    figure, records = Figure((11, 3.2), layout="constrained"), found.run.history()
    for axes, (metric, title) in zip(figure.subplots(1, 3), _CURVES.items(), strict=True):
        for index, peer in enumerate(found.summary.peers):
            twin = [(peer.baseline.name, "--")] if peer.baseline else []
            for name, style in [(peer.name, "-"), *twin]:
                own = [r for r in records if r["member"] == name and metric in r["metrics"]]
                steps, values = [r["step"] for r in own], [r["metrics"][metric] for r in own]
                marker = "o" if len(own) == 1 else ""
                axes.plot(steps, values, style, color=f"C{index}", marker=marker, label=f" {name}")
        _tidy(axes, title, "step", percent="accuracy" in metric)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return _png(figure)


def trade_off(models: list[dict[str, Any]]) -> str:
    """Points carry the numbers of the table's rows, since names would overlap."""
    figure = Figure((11, 3.6), layout="constrained")
    costs = {"parameters": "parameters", "ms": "milliseconds for one image"}
    for axes, (key, label) in zip(figure.subplots(1, 2), costs.items(), strict=True):
        numbers: dict[tuple[float, float], list[str]] = {}
        for number, model in enumerate(models, 1):
            point = model[key], round(model["accuracy"], 3)
            axes.plot(*point, _MARKERS[model["role"]], color=f"C{number - 1}")
            numbers.setdefault(point, []).append(str(number))
        for point, together in numbers.items():
            axes.annotate(",".join(together), point, (5, 3), textcoords="offset points")
        values = [model[key] for model in models]
        axes.set(xscale="log", xlim=(min(values) / 2, max(values) * 2))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(FuncFormatter(_short))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.margins(y=0.15)
        _tidy(axes, "accuracy", label, percent=True)
    return _png(figure)


def recalls(values: np.ndarray) -> str:
    figure = Figure((11, 2.4), layout="constrained")
    axes = figure.subplots()
    axes.stairs(np.sort(values), fill=True)
    _tidy(axes, "recall", "classes, from the weakest to the strongest", percent=True)
    return _png(figure)


def matching(results: list[dict[str, Any]]) -> bytes | None:
    """A PNG file with the CMC or ROC curves of several models on one task, if it has any."""
    figure = Figure((11, 3.2), layout="constrained")
    axes = figure.subplots()
    for result in results:
        label = " all, concatenated" if result["concatenated"] else f" {subject(result)}"
        if cmc := result.get("cmc"):
            axes.plot(range(1, len(cmc) + 1), cmc, ".-", label=label)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            _tidy(axes, "CMC: matched by this rank", "rank", percent=True)
        elif roc := result.get("roc"):
            axes.semilogx(roc["far"], roc["tar"], label=label)
            axes.xaxis.set_major_formatter(FuncFormatter(lambda far, _: f"{100 * far:g}%"))
            axes.xaxis.set_minor_formatter(NullFormatter())
            _tidy(axes, "ROC: true accept rate", "false accept rate", percent=True)
        else:
            return None
    axes.legend(loc="lower right", frameon=False)
    return _bytes(figure)


def thumbnail(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(buffer := io.BytesIO(), "png")
    return uri(buffer.getvalue())


def uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _short(value: float, _: object) -> str:
    return (
        f"{value / 1e6:g}M"
        if value >= 1e6
        else f"{value / 1e3:g}k"
        if value >= 1e3
        else f"{value:g}"
    )


def _tidy(axes: Any, title: str, label: str, percent: bool) -> None:
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xlabel(label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _png(figure: Figure) -> str:
    return uri(_bytes(figure))


def _bytes(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
    return buffer.getvalue()
