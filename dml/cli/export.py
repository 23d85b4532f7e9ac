import json
from pathlib import Path
from typing import Annotated

from dml.cli.shared import AllowCode, Json, ModelArgument, TrackingUri, option


def export(
    model: ModelArgument,
    kind: Annotated[str, option("keras, savedmodel, onnx or tflite.", "FORMAT", "--format")],
    out: Annotated[str, option("The file, or for a SavedModel the folder.", "PATH")],
    int8: Annotated[bool, option("Quantise a tflite model.", None, "--int8")] = False,
    data: Annotated[
        str | None, option("Images to calibrate and check on. Default: the run's.", "SRC")
    ] = None,
    as_json: Json = False,
    tracking_uri: TrackingUri = None,
    allow_code: AllowCode = False,
) -> None:
    """Write a model for deployment, and check it against its source."""
    from dml.report.tables import print_export
    from dml.serving import export as exporting
    from dml.tracking import registry

    model = registry.cached(model, tracking_uri)
    job = exporting.Export.parse(
        {"model": model, "format": kind.lower(), "int8": int8, "data": data}
    )
    result = exporting.export(job, Path(out).expanduser(), allow_code)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print_export(result)
