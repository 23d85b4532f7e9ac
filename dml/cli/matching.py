"""`dml embed`, `identify` and `group`, which compare images by their embeddings."""

import functools
import json
import logging
from typing import Annotated, Any

from dml.cli.shared import (
    AllowCode,
    Json,
    ModelArgument,
    Paths,
    PoolFlags,
    TrackingUri,
    option,
    switch,
)
from dml.errors import InputError

logger = logging.getLogger(__name__)


def embed(
    model: ModelArgument,
    paths: Paths,
    out: Annotated[str, option("Gets the arrays paths and embeddings.", "FILE.npz")],
    template: Annotated[
        bool, switch("Use the model's net for templates, if it has one.", "--template")
    ] = False,
    tracking_uri: TrackingUri = None,
    allow_code: AllowCode = False,
    *,
    pool_flags: PoolFlags,
) -> None:
    """Write an embedding of unit length for each image."""
    import numpy as np

    from dml.data.sources.listing import list_files
    from dml.inference import embeddings_file
    from dml.inference.bulk import Question, finished_pass
    from dml.runs.outputs import Output
    from dml.runs.storage import storage_path
    from dml.system.scratch import scratch_folder
    from dml.tracking.registry import load_model

    file, listing = storage_path(out), list_files(paths)
    if not file.name.lower().endswith(".npz"):
        raise InputError(f"The name of the output must end in .npz, unlike {file}.")
    loaded = load_model(model, tracking_uri, allow_code)
    width = loaded.embed_prepared(np.zeros((1, *loaded.shape), np.uint8), template).shape[1]
    is_earlier = functools.partial(embeddings_file.is_earlier, paths=listing.paths, width=width)
    output = Output(file, "result of dml embed", is_earlier)
    with (
        pool_flags.pool() as pool,
        finished_pass(loaded, listing, Question(template=template), pool) as shards,
        scratch_folder() as folder,
    ):
        names = [path for shard in shards() for path in shard.paths]
        embeddings_file.write(folder / "all.npz", names, (each.embeddings for each in shards()))
        output.write(folder / "all.npz")
    print(file)


def identify(
    model: ModelArgument,
    paths: Paths,
    gallery: Annotated[str, option("A folder of images for each known identity.", "DIR")],
    threshold: Annotated[
        float | None, option("Say unknown below this cosine. Default: calibrated for --far.", "T")
    ] = None,
    far: Annotated[
        float | None,
        option("The fraction of strangers that may get a name. Default: 0.05.", "RATE"),
    ] = None,
    closed_set: Annotated[
        bool, switch("Never say unknown: every image shows a known identity.", "--closed-set")
    ] = False,
    top: Annotated[int, option("How many identities to list. Default: 3.", "K", min=1)] = 3,
    approximate: Annotated[
        bool, switch("Search a FAISS index, for very large galleries.", "--approximate")
    ] = False,
    as_json: Json = False,
    tracking_uri: TrackingUri = None,
    allow_code: AllowCode = False,
) -> None:
    """Name the known identity that each image shows, or call it unknown."""
    from dml.data import find_images
    from dml.evaluation import open_set
    from dml.evaluation.identities import read_all
    from dml.inference.held_out_scores import find_match_scores
    from dml.inference.locate import run_of
    from dml.system import extras
    from dml.tracking import registry

    if (threshold is not None) + (far is not None) + closed_set > 1:
        raise InputError("Give only one of --threshold, --far and --closed-set.")
    if far is not None and not 0 < far < 1:
        raise InputError(f"--far is a fraction between 0 and 1, not {far:g}.")
    if threshold is not None and not -1 <= threshold <= 1:
        raise InputError(f"--threshold is a cosine, from -1 to 1, not {threshold:g}.")
    if approximate:
        extras.require("faiss", "faiss", "--approximate")
    images, gallery_images = find_images(paths), read_all(gallery)
    model = registry.cached(model, tracking_uri)
    loaded_model = registry.load_model(model, tracking_uri, allow_code)
    probes = loaded_model.embeddings(images)
    templates, names = loaded_model.embed_part(gallery_images, template=True), gallery_images.names
    if threshold is None and not closed_set:
        far = far or open_set.DEFAULT_FAR
        held_out = functools.partial(find_match_scores, loaded_model, run_of(model))
        threshold, source, miss_rate = open_set.calibrate(
            templates, names, held_out, far, has_two_nets=loaded_model.cards[0].has_sibling
        )
        logger.info(
            f"An image is unknown below a cosine of {threshold:.4f}, which aims to name at most "
            f"{100 * far:g}% of strangers. It was calibrated on {source}."
        )
        if miss_rate:
            logger.info(
                f"Going by the gallery, {miss_rate:.0%} of the images of known identities fall "
                "below it too. A higher --far names more of both."
            )
    matches = open_set.identify(probes, templates, names, top, threshold, approximate)
    results: list[dict[str, Any]] = [
        {"path": str(image)} | match | {"threshold": threshold}
        for image, match in zip(images, matches, strict=True)
    ]
    if as_json:
        print(json.dumps(results, indent=2))
        return
    for result in results:
        nearest = (f"{near['identity']}\t{near['similarity']:.4f}" for near in result["nearest"])
        print(result["path"], result["identity"] or "unknown", *nearest, sep="\t")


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
    from dml.data import find_images
    from dml.evaluation.clustering import agreement, cluster
    from dml.tracking.registry import load_model

    images = find_images(paths)
    if groups > len(images):
        raise InputError(f"{len(images):,} images cannot fill {groups:,} groups. Ask for fewer.")
    loaded_model = load_model(model, tracking_uri, allow_code)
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
