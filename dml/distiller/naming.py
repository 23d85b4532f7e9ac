"""Makes the first labels of a distillation that has none, from what an image-text model sees.

The model is slow, so it names a random sample, of which the surer half of each class is kept. Those
images take the place of `--data`. They are marked as model-labelled, and so measure nothing.
"""

import logging

import numpy as np

from dml import data
from dml.config import Data
from dml.data.batching.pool import Pool
from dml.data.sources.scan import is_of_files
from dml.data.sources.tables import label_table
from dml.data.sources.tables.label_table import MODEL, Entry
from dml.errors import InputError, format_list
from dml.system import clock, logs
from dml.teachers import TeacherPass, TeacherSource

logger = logging.getLogger(__name__)

FILE = "first_labels.csv"
SEEN_IN_A_CLASS, LEAST_SEEN, MOST_SEEN = 30, 200, 800
TIME_SHARE = 0.25  # of the command's time, after which no more are named
KEPT_SHARE, MOST_KEPT = 0.5, 30  # of each class


def first_labels(
    source: TeacherSource, spec: Data, classes: list[str], deadline: float, pool: Pool | None
) -> dict[str, Entry]:
    """Returns the entries of a label table, with at least one image of each class.

    Args:
        source: The image-text model.
        spec: Has the `unlabelled` images, and perhaps `test` images that must not be among them.
        deadline: A reading of `clock.now`, from which two images for each class are enough.
        pool: The workers that run the model, if not this process.
    """
    wanted = max(np.clip(SEEN_IN_A_CLASS * len(classes), LEAST_SEEN, MOST_SEEN), 2 * len(classes))
    with logs.quiet():
        dataset = data.only_unlabelled(spec.model_copy(update={"max_unlabelled": int(wanted)}))
    images = dataset.train
    if not is_of_files(images.images):
        raise InputError("Without --data, --unlabelled must be image files, and not arrays.")
    paths = np.array(images.images.paths())
    rows = np.random.default_rng(0).permutation(np.flatnonzero([*map(label_table.can_list, paths)]))
    if len(rows) < 2 * len(classes):
        raise InputError(
            f"{spec.unlabelled} has {len(rows):,} images, which is too few for {len(classes):,} "
            "classes. Give at least two for each."
        )
    work = TeacherPass(
        source.with_defaults(dataset), dataset, 0, False, needs_classes=False, pool=pool
    )
    seen = work.features(images)

    def is_over() -> bool:
        return clock.now() > deadline and seen.is_known.sum() >= 2 * len(classes)

    seen.compute(work.opened, rows, f"Naming images with {source.block.path}", is_over)
    rows = rows[seen.is_known[rows]]
    probabilities = source.named(seen.values[rows], classes)
    assert probabilities is not None
    counts = np.bincount(probabilities.argmax(axis=1), minlength=len(classes))
    if unseen := [name for name, count in zip(classes, counts, strict=True) if not count]:
        logger.warning(f"None of {len(rows):,} images looks most like {format_list(unseen)}.")
    kept = surest(probabilities)
    logger.info(
        f"{source.block.path} named {len(rows):,} images, and its {len(kept):,} surest are the "
        "first labels."
    )
    return {paths[rows[row]]: Entry((classes[label],), by=MODEL) for row, label in kept.items()}


def surest(probabilities: np.ndarray) -> dict[int, int]:
    """Returns the class of the rows to keep of [n, classes], of which each class gets some."""
    labels, kept = probabilities.argmax(axis=1), dict[int, int]()
    counts = np.bincount(labels, minlength=probabilities.shape[1])
    for label in np.argsort(np.where(counts, counts, np.inf), kind="stable").tolist():
        order = np.argsort(-probabilities[:, label], kind="stable")
        if counts[label]:
            count = min(max(int(KEPT_SHARE * counts[label]), 1), MOST_KEPT)
            kept |= dict.fromkeys(order[labels[order] == label][:count].tolist(), label)
        else:
            kept[next(row for row in order.tolist() if row not in kept)] = label
    return dict(sorted(kept.items()))
