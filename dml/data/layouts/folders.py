"""The layout with a folder for each class, with or without train, validation and test above."""

import logging
import unicodedata
from pathlib import Path

import numpy as np

from dml.data.files import entries, is_image, subfolders, walk
from dml.data.scan import scan
from dml.data.subset import SPLIT_NAMES, Subset, Subsets
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

DATA_FILE_SUFFIXES = (".npz", ".csv", ".tsv")  # of files that the user may have meant instead


def read(source: str) -> Subsets:
    """Reads the class folders in each split folder, or else those in `source` as training data."""
    root = Path(source)
    folders = subfolders(root)
    split_folders = _split_folders(root, folders)
    if not split_folders:
        return {"train": _read_classes(root)}

    folder_by_split: dict[str, Path] = {}
    for folder in split_folders:
        split = SPLIT_NAMES[folder.name.lower()]
        if split in folder_by_split:
            raise InputError(
                f"Both {folder_by_split[split]} and {folder} look like the {split} split. "
                "Rename one."
            )
        folder_by_split[split] = folder
    if other_names := [folder.name for folder in folders if folder not in split_folders]:
        logger.info(
            f"Ignoring {format_list(other_names)} in {root}: "
            "only class folders in train, val or test count."
        )
    return {split: _read_classes(folder) for split, folder in folder_by_split.items()}


def _split_folders(root: Path, folders: list[Path]) -> list[Path]:
    """Returns those of `root`'s `folders` that are splits, or none if they are all classes.

    The name alone does not decide it: a `train` folder with only images may hold locomotives.
    """
    named_like_splits = [folder for folder in folders if folder.name.lower() in SPLIT_NAMES]
    split_folders = [folder for folder in named_like_splits if subfolders(folder)]
    has_other_folders = named_like_splits != folders
    has_train = any(SPLIT_NAMES[folder.name.lower()] == "train" for folder in split_folders)
    if split_folders and has_other_folders and not has_train:
        names = format_list([folder.name for folder in split_folders])
        logger.info(f"{root} has no train split, so {names} counts as a class.")
        return []
    if named_like_splits and not split_folders and not has_other_folders:
        raise _no_classes_error(named_like_splits[0])
    return split_folders


def _read_classes(root: Path) -> Subset:
    """Reads the images below each folder in `root`, whose name is their class."""
    paths: list[str] = []
    names: list[str] = []
    # macOS and Linux spell accents differently, and classes are matched by name.
    classes = sorted(
        (unicodedata.normalize("NFC", folder.name), folder) for folder in subfolders(root)
    )
    for name, folder in classes:
        images = list(walk(folder, ancestors=(root.resolve(),)))
        paths += images
        names += [name] * len(images)
    if not paths:
        raise _no_classes_error(root)
    if loose_images := [entry.name for entry in entries(root) if is_image(entry)]:
        logger.info(
            f"Ignoring images in {root} that are in no class folder: {format_list(loose_images)}."
        )
    subset = scan(root, paths, names)
    if empty_classes := {name for name, _ in classes} - set(np.unique(subset.names).tolist()):
        logger.info(
            f"Leaving out classes with no readable image in {root}: "
            f"{format_list(sorted(empty_classes), 10)}."
        )
    return subset


def _no_classes_error(root: Path) -> InputError:
    files = entries(root)
    data_files = [file.path for file in files if file.name.lower().endswith(DATA_FILE_SUFFIXES)]
    if data_files:
        return InputError(f"{root} has no class folders. Did you mean the file {data_files[0]}?")
    problem = "images but no class folders" if any(map(is_image, files)) else "no images"
    return InputError(
        f"{root} has {problem}. Put the images of each class in a folder of their own, "
        f"such as {root / 'cat' / '1.jpg'}."
    )
