"""`dml predict`."""

import json

from dml.cli.shared import AllowCode, Json, ModelArgument, Paths, TrackingUri


def predict(
    model: ModelArgument,
    paths: Paths,
    as_json: Json = False,
    tracking_uri: TrackingUri = None,
    allow_code: AllowCode = False,
) -> None:
    """Label images: a line of path, label and probability for each."""
    from dml.api import load
    from dml.data import find_images

    images = find_images(paths)
    predictions = load(model, tracking_uri=tracking_uri, allow_code=allow_code).predict(images)
    if as_json:
        print(json.dumps(predictions, indent=2))
        return
    for prediction in predictions:
        print(f"{prediction['path']}\t{prediction['label']}\t{prediction['probability']:.4f}")
