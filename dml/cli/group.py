"""`dml group`."""

import json
import logging
from typing import Annotated

from dml.cli.shared import AllowCode, Json, ModelArgument, Paths, TrackingUri, option
from dml.errors import InputError

logger = logging.getLogger(__name__)


def group(
    model: ModelArgument,
    paths: Paths,
    groups: Annotated[int, option("How many groups to make.", "K", min=2)],
    seed: Annotated[int, option("Default: 0.", "S", min=0, max=2**32 - 1)] = 0,
    as_json: Json = False,
    tracking_uri: TrackingUri = None,
    allow_code: AllowCode = False,
) -> None:
    """Sort images into groups by k-means: a line of path and group for each."""
    from dml.api import load
    from dml.data import find_images
    from dml.evaluation.clustering import agreement, cluster

    images = find_images(paths)
    if groups > len(images):
        raise InputError(f"{len(images):,} images cannot fill {groups:,} groups. Ask for fewer.")
    loaded_model = load(model, tracking_uri=tracking_uri, allow_code=allow_code)
    assignments = cluster(loaded_model.embeddings(images), groups, seed)
    if (group_count := assignments.max() + 1) < groups:
        logger.info(f"Only {group_count:,} of the {groups:,} groups have images.")
    folders = [str(image.absolute().parent) for image in images]
    scores = agreement(folders, assignments) if len(set(folders)) > 1 else {}
    rows = [
        {"path": str(image), "group": number}
        for image, number in zip(images, assignments.tolist(), strict=True)
    ]
    if as_json:
        print(json.dumps({"nmi": None, "purity": None} | scores | {"images": rows}, indent=2))
        return
    for row in rows:
        print(row["path"], row["group"], sep="\t")
    if scores:
        logger.info(
            "With folders as labels: NMI {nmi:.3f}, purity {purity:.1%}.".format_map(scores)
        )
