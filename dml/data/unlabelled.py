"""Reads a run's unlabelled images: any folder of images, or the training split of any source."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from dml import config
from dml.data.groups import NONE, Groups
from dml.data.groups.exact_copies import copy_ids
from dml.data.images.preprocessing import Preprocessing
from dml.data.seeds import stream
from dml.data.sources import archives, layouts
from dml.data.sources.files import has_images, subfolders, walk
from dml.data.sources.layouts import Located, cifar, folders, locate, npz, parquet
from dml.data.sources.scan import scan
from dml.data.sources.split_names import SPLIT_NAMES, is_container_name, split_of
from dml.data.subset import BlankRows, Subset, Subsets, join
from dml.data.versions import version_1
from dml.data.versions.rules import Rules, rules_of
from dml.errors import InputError

logger = logging.getLogger(__name__)


def read(
    spec: config.Data, preprocessing: Preprocessing, labelled: Subsets, blank_rows: BlankRows | None
) -> tuple[str, Subset]:
    """Reads the images of a source, without its labels and its validation and test splits.

    Args:
        spec: The `data` block. Its `unlabelled` is a folder or an archive of images in any
            arrangement, or anything that `--data` takes.
        labelled: The run's own splits. Copies of its validation and test images are left out.
        blank_rows: Those of the labelled source. They are added or, if that source is
            `unlabelled` too, are all that is read.

    Returns:
        The source's absolute path or its name, and the images, whose class names are empty.
    """
    given = str(spec.unlabelled)
    if blank_rows and spec.source in (given.rstrip("/"), str(Path(given).expanduser().resolve())):
        source, parts = spec.source, []
    else:
        located = _locate(given, spec.version)
        source, parts = located.source, [_read(located)]
    parts += [blank_rows.read()] if blank_rows else []
    subset, limit = join(parts) if parts[1:] else parts[0], spec.max_unlabelled
    skipped = {name: reason for part in parts for name, reason in part.skipped.items()}
    if spec.version == 1:
        subset = version_1.as_it_was_read(subset)
    if spec.version not in (1, 2):  # the search for near-copies is too slow to spend on the rest
        subset = _sample(subset, limit)
    is_held_out = _copies_held_out(subset, labelled, spec, preprocessing)
    if is_held_out.all():
        raise InputError(f"All images in {source} are validation or test images. Name others.")
    if is_held_out.any():
        logger.info(
            f"{is_held_out.sum():,} images in {source} are for validation or test, or are copies "
            "of such, and are left out."
        )
        subset = subset.where(~is_held_out)
    subset, total = _sample(subset, limit), sum(map(len, parts)) - is_held_out.sum()
    count = f"{len(subset):,}" + (f" of the {total:,}" if len(subset) < total else "")
    logger.info(f"Adding {count} unlabelled images from {source}.")
    return source, Subset(subset.reader, np.full(len(subset), ""), subset.rows, skipped)


def _sample(subset: Subset, limit: int | None) -> Subset:
    """Returns a fixed sample, which holds every smaller one."""
    if not limit or limit >= len(subset):
        return subset
    return subset.where(stream(0, "unlabelled sample").permutation(len(subset)) < limit)


def _read(located: Located) -> Subset:
    if located.layout is layouts.CLASS_FOLDERS:
        return _read_folder(Path(located.root), located.rules)
    if located.layout is layouts.PARQUET:
        return parquet.read_unlabelled(located.root, located.rules)
    if npz.recognises(Path(located.root)):
        return npz.read_unlabelled(located.root)
    return located.read()["train"]


def _locate(source: str, version: int | None) -> Located:
    """A folder of images is read whole, whatever tables lie in it, and however it is wrapped."""
    path, rules = Path(source).expanduser(), rules_of(version)
    if archives.recognises(path) and not cifar.recognises(path):
        path = archives.unpacked(path.resolve(), rules)
    if path.is_dir() and has_images(path):
        as_it_lies = locate(str(path), version=1)
        if as_it_lies.layout is layouts.CLASS_FOLDERS:
            return replace(as_it_lies, source=str(Path(source).expanduser().resolve()), rules=rules)
    return locate(source, version, task="multilabel")  # which takes any labels, blank ones too


def _read_folder(root: Path, rules: Rules) -> Subset:
    """Reads every image below `root`, except those in its validation and test folders."""
    if rules.searches_folders:
        inner = subfolders(folders.unwrapped(root, SPLIT_NAMES))
        splits = [folder for folder in inner if is_container_name(folder.name)]
    else:
        splits = [folder for folder in subfolders(root) if folder.name.lower() in SPLIT_NAMES]
    excluded = [folder for folder in splits if split_of(folder.name) in ("validation", "test")]
    paths = [path for path in walk(root) if not any(map(Path(path).is_relative_to, excluded))]
    if not paths:
        raise InputError(f"There are no unlabelled images in {root}.")
    return scan(root, paths, [""] * len(paths), rules=rules)


def _copies_held_out(
    subset: Subset, labelled: Subsets, spec: config.Data, preprocessing: Preprocessing
) -> np.ndarray:
    """Returns a mask [n] of the images that would give a validation or test image away."""
    if not labelled:
        return np.zeros(len(subset), bool)
    subsets = [*labelled.values(), replace(subset, names=np.full(len(subset), ""))]
    is_held_out = np.repeat([*(n != "train" for n in labelled), False], list(map(len, subsets)))
    if spec.version in (1, 2):
        ids = np.concatenate(copy_ids(subsets, with_alpha=False))
        return np.isin(ids, ids[is_held_out])[-len(subset) :]
    groups = Groups.of(subsets, preprocessing, spec.group == NONE)
    return groups.give_away(is_held_out)[-len(subset) :]
