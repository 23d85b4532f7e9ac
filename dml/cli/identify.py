"""`dml identify`."""

import json
from typing import Annotated, Any

from dml.cli.shared import AllowCode, Json, ModelArgument, Paths, TrackingUri, option
from dml.errors import InputError


def identify(
    model: ModelArgument,
    paths: Paths,
    gallery: Annotated[str, option("A folder of images for each known identity.", "DIR")],
    threshold: Annotated[
        float | None, option("Say unknown below this cosine. Default: never.", "T")
    ] = None,
    top: Annotated[int, option("How many identities to list. Default: 3.", "K", min=1)] = 3,
    approximate: Annotated[
        bool, option("Search a FAISS index, for very large galleries.", None, "--approximate")
    ] = False,
    as_json: Json = False,
    tracking_uri: TrackingUri = None,
    allow_code: AllowCode = False,
) -> None:
    """Name the nearest known identities of each image."""
    from dml import extras
    from dml.api import load
    from dml.data import find_images
    from dml.evaluation.gallery import identify_probes, read_gallery

    if threshold is not None and not -1 <= threshold <= 1:
        raise InputError(f"--threshold is a cosine, from -1 to 1, not {threshold:g}.")
    if approximate:
        extras.require("faiss", "faiss", "--approximate")
    images, gallery_images = find_images(paths), read_gallery(gallery)
    loaded_model = load(model, tracking_uri=tracking_uri, allow_code=allow_code)
    probes = loaded_model.embeddings(images)
    templates = loaded_model.embed_part(gallery_images, template=True)
    matches = identify_probes(probes, templates, gallery_images.names, top, threshold, approximate)
    results: list[dict[str, Any]] = [
        {"path": str(image)} | match for image, match in zip(images, matches, strict=True)
    ]
    if as_json:
        print(json.dumps(results, indent=2))
        return
    for result in results:
        nearest = (f"{near['identity']}\t{near['similarity']:.4f}" for near in result["nearest"])
        print(result["path"], result["identity"] or "unknown", *nearest, sep="\t")
