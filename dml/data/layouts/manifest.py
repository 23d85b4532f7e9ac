"""The layout of manifests: a file that lists images and labels, or a folder with one per split.

`dml.data.tables` parses the text. This module checks the rows, and finds the files that they name.
"""

import logging
import os
import unicodedata
from collections import Counter
from pathlib import Path

from dml.data import tables
from dml.data.files import entries, subfolders
from dml.data.labels import clean_label
from dml.data.scan import scan
from dml.data.subset import SPLIT_NAMES, Subset, Subsets
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".txt", ".list")
SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}


def recognises(path: Path) -> bool:
    """Returns whether `path` is a manifest, or a folder with one such as `train.csv`."""
    if not path.is_dir():
        return path.suffix.lower() in SUFFIXES
    # Split folders with classes in them speak for themselves, whatever lists lie beside them.
    return "train" in _split_files(path).values() and not any(
        SPLIT_NAMES.get(folder.name.lower()) == "train" and subfolders(folder)
        for folder in subfolders(path)
    )


def read(source: str) -> Subsets:
    """Reads the listed images. A row's split is its split column, or else its file's name."""
    root = Path(source)
    subsets: Subsets = {}
    files = _split_files(root) if root.is_dir() else {root: "train"}
    for file, default_split in files.items():
        for split, rows in _rows_by_split(file, default_split).items():
            if split in subsets:
                raise InputError(f"{root} lists the {split} split in several files. Keep one.")
            subsets[split] = _read_images(file, split, rows)
    classes = sorted({name for subset in subsets.values() for name in subset.names.tolist()})
    spellings = Counter(name.casefold() for name in classes)
    if lookalikes := [name for name in classes if spellings[name.casefold()] > 1]:
        logger.info(
            f"Labels that differ only in letter case are separate classes: "
            f"{format_list(lookalikes, 10)}."
        )
    return subsets


def _split_files(folder: Path) -> dict[Path, str]:
    """Returns the manifests in `folder` that are named after a split, each with that split."""
    files = (Path(entry) for entry in entries(folder) if entry.is_file())
    return {
        file: SPLIT_NAMES[file.stem.lower()]
        for file in files
        if file.suffix.lower() in SUFFIXES and file.stem.lower() in SPLIT_NAMES
    }


def _rows_by_split(file: Path, default_split: str) -> dict[str, list[tables.Row]]:
    """Returns a manifest's rows by split, and refuses a row with a missing or invalid cell."""
    splits: dict[str, list[tables.Row]] = {}
    for row in tables.read_rows(file):
        where = f"Line {row.line} of {file}"
        if not row.path or not row.label:
            missing = "label" if row.path else "path"
            raise InputError(f"{where} has no {missing}. Fill it in, or remove the line.")
        if row.label in SPREADSHEET_ERRORS:
            raise InputError(f"{where} has the spreadsheet error {row.label} as its label. Fix it.")
        split = default_split if row.split is None else SPLIT_NAMES.get(row.split.lower())
        if split is None:
            raise InputError(f"{where} has the split {row.split!r}. Use train, validation or test.")
        splits.setdefault(split, []).append(row._replace(path=row.path.replace("\\", "/")))
    if not splits:
        raise InputError(
            f"{file} lists no images. Head two columns 'path' and 'label', "
            "or write lines such as 'photos/1.jpg cat'."
        )
    return splits


def _read_images(file: Path, split: str, rows: list[tables.Row]) -> Subset:
    """Checks the images that the rows of one split name, each of them once."""
    row_by_path: dict[str, tables.Row] = {}
    for row in rows:
        earlier = row_by_path.setdefault(row.path, row)
        if clean_label(earlier.label) != clean_label(row.label):
            raise InputError(
                f"Lines {earlier.line} and {row.line} of {file} give {row.path} the labels "
                f"{earlier.label!r} and {row.label!r}. Keep one."
            )
    # A repeat could be held out for validation while its twin is trained on.
    if repeats := len(rows) - len(row_by_path):
        logger.info(f"Ignoring {repeats:,} repeated lines of {file}.")
    base = _base_folder(file, list(row_by_path))
    paths = [_path_on_disk(base, path) for path in row_by_path]
    names = [clean_label(row.label) for row in row_by_path.values()]
    return scan(base, paths, names, key=f"{file.name} {split}")


def _path_on_disk(base: Path, path: str) -> str:
    """Returns `base / path` with its accents spelled as on disk: macOS and Linux differ in that."""
    spellings = [path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]
    spellings = [os.fsdecode(spelling.encode()) for spelling in spellings]  # whatever the locale
    existing = (spelling for spelling in spellings if _exists(base / spelling))
    return str(base / next(existing, path))


def _exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110  pathlib's raises for a name that is too long


def _base_folder(file: Path, paths: list[str]) -> Path:
    """Returns the folder that a manifest's relative paths start from, judged by a sample."""
    sample = paths[:: max(1, len(paths) // 50)]
    for base in (file.parent, file.with_suffix(""), file.parent / "images"):
        if any(_exists(_path_on_disk(base, path)) for path in sample):
            return base
    raise InputError(
        f"The images that {file} lists do not exist, such as {file.parent / paths[0]}. "
        "Give paths that are absolute, or that start from the file's own folder."
    )
