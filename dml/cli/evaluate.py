import json
from typing import Annotated

from dml.cli.shared import AllowCode, Json, ModelArgument, TrackingUri, option, say
from dml.errors import unknown

WORST_CLASSES = 10


def evaluate(
    model: ModelArgument,
    data: Annotated[str, option("Labelled images: their test split, or else all.", "SRC")],
    protocol: Annotated[str, option("What to measure. Default: classify.", "NAME")] = "classify",
    as_json: Json = False,
    tracking_uri: TrackingUri = None,
    allow_code: AllowCode = False,
) -> None:
    """Measure a model on labelled images."""
    if protocol != "classify":
        raise unknown("protocol", protocol, ["classify"])
    from dml.api import load
    from dml.tracking.display import console
    from dml.tracking.table import new_table

    result = load(model, tracking_uri=tracking_uri, allow_code=allow_code).evaluate(data, say)
    if as_json:
        print(json.dumps(result, indent=2))
        return
    overall = new_table(result["model"], f"{result['images']:,} images")
    overall.add_row("accuracy", f"{result['accuracy']:.2%}")
    overall.add_row("top-5 accuracy", f"{result['top5_accuracy']:.2%}")
    overall.add_row("macro precision", f"{result['precision']:.2%}")
    overall.add_row("macro recall", f"{result['recall']:.2%}")
    overall.add_row("loss", f"{result['loss']:.4f}")
    overall.add_row("calibration error", f"{result['calibration_error']:.2%}")

    present = [row for row in result["per_class"] if row["images"]]
    title = "class" if len(present) <= WORST_CLASSES else "weakest classes"
    weakest = new_table(title, "images", "precision", "recall")
    for row in sorted(present, key=lambda row: row["recall"])[:WORST_CLASSES]:
        precision = "-" if row["precision"] is None else f"{row['precision']:.1%}"
        weakest.add_row(row["class"], str(row["images"]), precision, f"{row['recall']:.1%}")
    console().print(overall, "", weakest, soft_wrap=False)
