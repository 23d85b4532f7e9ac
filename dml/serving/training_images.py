"""Finds out whether a model is being scored on images that it was trained on."""

from dml import data
from dml.models.card import Card
from dml.runs.folder import RunFolder


def warnings(split: data.Split, source: str, card: Card, run: RunFolder | None) -> list[str]:
    """Returns a warning if some of a split's images are the model's training images.

    Args:
        split: The images that are scored.
        source: Where they are from.
        card: The model's card.
        run: The run that made the model, if it is known. Without its list of images, training
            images are recognised only where `source` is the very data that the run had.
    """
    index = data.ImageIndex.read(run) if run else None
    if not index and (dataset := card.origin.dataset_in(source)):
        index = dataset.index()
    if not index or not (count := index.count_in_training(split.subset())):
        return []
    return [
        f"{count:,} of the {len(split):,} images are training images of this model, which flatters "
        "its scores. Measure it on images that it has not seen."
    ]
