"""A folder per class, with or without train, validation and test folders above."""

import logging
import unicodedata
from pathlib import Path

import numpy as np

from dml.data.files import entries, is_image, subfolders, walk
from dml.data.scan import scan
from dml.data.subset import SPLIT_NAMES, Subset, Subsets
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

SOURCES = (".npz", ".csv", ".tsv")


def read(source: str) -> Subsets:
    root = Path(source)
    folders = subfolders(root)
    named = [folder for folder in folders if folder.name.lower() in SPLIT_NAMES]
    splits = [folder for folder in named if subfolders(folder)]
    if splits and named != folders and "train" not in [SPLIT_NAMES[f.name.lower()] for f in splits]:
        logger.info(
            f"{root} has no train split, "
            f"so {format_list([f.name for f in splits])} counts as a class."
        )
        splits = []
    if not splits:
        if named and named == folders:
            raise _no_classes(named[0])
        return {"train": _read_classes(root)}  # here a "train" folder holds locomotives

    chosen: dict[str, Path] = {}
    for folder in splits:
        split = SPLIT_NAMES[folder.name.lower()]
        if chosen.setdefault(split, folder) != folder:
            raise InputError(
                f"Both {chosen[split]} and {folder} look like the {split} split. Rename one."
            )
    if others := [folder.name for folder in folders if folder not in splits]:
        logger.info(
            f"Ignoring {format_list(others)} in {root}: only class folders in train, "
            "val or test count."
        )
    return {split: _read_classes(folder) for split, folder in chosen.items()}


def _read_classes(root: Path) -> Subset:
    paths: list[str] = []
    names: list[str] = []
    # macOS and Linux spell accents differently, and classes are matched by name.
    classes = sorted((unicodedata.normalize("NFC", f.name), f) for f in subfolders(root))
    for name, folder in classes:
        images = list(walk(folder, above=(root.resolve(),)))
        paths += images
        names += [name] * len(images)
    if not paths:
        raise _no_classes(root)
    if loose := [entry.name for entry in entries(root) if is_image(entry)]:
        logger.info(f"Ignoring images in {root} that are in no class folder: {format_list(loose)}.")
    part = scan(root, paths, names)
    if empty := sorted({name for name, _ in classes} - set(np.unique(part.names).tolist())):
        logger.info(
            f"Leaving out classes with no readable image in {root}: {format_list(empty, 10)}."
        )
    return part


def _no_classes(root: Path) -> InputError:
    files = entries(root)
    if others := [entry.path for entry in files if entry.name.lower().endswith(SOURCES)]:
        return InputError(f"{root} has no class folders. Did you mean the file {others[0]}?")
    problem = "images but no class folders" if any(map(is_image, files)) else "no images"
    return InputError(
        f"{root} has {problem}. Put the images of each class in a folder of their own, "
        f"such as {root / 'cat' / '1.jpg'}."
    )
