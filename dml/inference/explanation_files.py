"""The pictures that `dml predict --explain` writes into a folder."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from dml.data.sources.listing import Listing, opened
from dml.errors import InputError
from dml.inference.explanation import Explainer, is_explanation
from dml.inference.model import Model
from dml.runs.outputs import Output
from dml.runs.storage import storage_path
from dml.system import logs

logger = logging.getLogger(__name__)


def explanation_writer(
    model: Model, listing: Listing, folder: str
) -> Callable[[Sequence[str]], None]:
    """Checks the model and every picture's place, and returns the function that draws some.

    The picture of `a/1.png` is `a/1.png.jpg`, below the folder that has all the images.
    """
    explainer, root, paths = Explainer(model), storage_path(folder), listing.paths
    for images in listing.folders:
        if Path(str(root)).resolve().is_relative_to(Path(images).resolve()):
            raise InputError(f"--explain must lie outside {images}, or its pictures become data.")
    common = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])  # noqa: PTH100, PTH120

    def output(path: str) -> Output:
        file = root / f"{os.path.relpath(path, common)}.jpg"
        return Output(file, "picture of dml predict", is_explanation, "--explain")

    for path in paths:
        output(path)

    def draw(readable: Sequence[str]) -> None:
        for count, path in enumerate(readable, 1):
            output(path).write(explainer.jpeg(opened(path)))
            logs.count_progress(logger, "Drawing where it looks", count, len(readable))
        logger.info(f"In each picture in {root}, the bright parts speak for the likeliest class.")

    return draw
